//! The inner loops of products with packed weights, for x86-64 with AVX-512. They give the same bits as AVX2's.

use std::arch::x86_64::*;
use std::ops::Range;

use super::PANEL;
use super::avx2::{Ahead, DEPTH_BLOCK, schedule};

/// Eight rows of three accumulators, three weights, an input and a shuffle fill most of the 32 vector registers.
const TILE_ROWS: usize = 8;
pub const TILE_PANELS: usize = 3;

pub fn detected() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw")
}

/// Multiplies rows of `depth` inputs by consecutive panels, of which there is a multiple of [`TILE_PANELS`].
///
/// # Safety
/// For each input row, `output` must have 16 writable values per panel, with rows `stride` apart.
#[target_feature(enable = "avx512f,avx512bw")]
pub unsafe fn multiply_panels(input: &[f32], depth: usize, panels: &[i16], output: *mut f32, stride: usize) {
    let (tiles, width) = (input.len().div_ceil(TILE_ROWS * depth), TILE_PANELS * PANEL);
    for start in (0..depth).step_by(DEPTH_BLOCK) {
        for (tile, column, ahead) in schedule(tiles, panels.len() / (width * depth), TILE_PANELS, depth) {
            let rows = &input[tile * TILE_ROWS * depth..input.len().min((tile + 1) * TILE_ROWS * depth)];
            let multiply = match rows.len() / depth {
                1 => multiply_tile::<1>,
                2 => multiply_tile::<2>,
                3 => multiply_tile::<3>,
                4 => multiply_tile::<4>,
                5 => multiply_tile::<5>,
                6 => multiply_tile::<6>,
                7 => multiply_tile::<7>,
                _ => multiply_tile::<TILE_ROWS>,
            };
            let (panels, steps) =
                (&panels[column * width * depth..][..width * depth], start..depth.min(start + DEPTH_BLOCK));
            // SAFETY: this tile's rows and these panels' columns are within what the caller promised.
            unsafe {
                multiply(rows, panels, steps, ahead, output.add(tile * TILE_ROWS * stride + column * width), stride)
            }
        }
    }
}

/// Sums the products of `steps`, on top of the earlier steps' sums in `output`.
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn multiply_tile<const ROWS: usize>(
    rows: &[f32],
    panels: &[i16],
    steps: Range<usize>,
    ahead: Ahead,
    output: *mut f32,
    stride: usize,
) {
    let depth = panels.len() / (TILE_PANELS * PANEL);
    assert!(rows.len() == ROWS * depth && steps.end <= depth);
    // A step is loaded into both halves of a vector. The first half widens each pair's low value, and the second its
    // high one. A byte of 0x80 picks zero.
    let picks: [u32; PANEL] =
        std::array::from_fn(|column| 0x0100_8080 + 0x0101_0000 * (4 * (column % 4) + 2 * (column / 8)) as u32);
    let mut sums = [[_mm512_setzero_ps(); TILE_PANELS]; ROWS];
    // SAFETY: reads stay within the lengths checked above, a prefetch cannot fault, and the caller vouches for `output`.
    unsafe {
        let widen = _mm512_loadu_si512(picks.as_ptr().cast());
        if steps.start > 0 {
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = std::array::from_fn(|panel| _mm512_loadu_ps(output.add(row * stride + panel * PANEL)));
            }
        }
        for step in steps {
            let weights: [__m512; TILE_PANELS] = std::array::from_fn(|panel| {
                let panel = panels.as_ptr().add(panel * PANEL * depth);
                _mm_prefetch::<_MM_HINT_T0>(panel.wrapping_add(ahead.start + step * ahead.stride).cast());
                let packed = _mm512_broadcast_i64x4(_mm256_loadu_si256(panel.add(step * PANEL).cast()));
                _mm512_castsi512_ps(_mm512_shuffle_epi8(packed, widen))
            });
            for (row, sums) in sums.iter_mut().enumerate() {
                let input = _mm512_set1_ps(*rows.get_unchecked(row * depth + step));
                for (sum, weight) in sums.iter_mut().zip(weights) {
                    *sum = _mm512_fmadd_ps(input, weight, *sum);
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            for (panel, sum) in sums.into_iter().enumerate() {
                _mm512_storeu_ps(output.add(row * stride + panel * PANEL), sum);
            }
        }
    }
}
