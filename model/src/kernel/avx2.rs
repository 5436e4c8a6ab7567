//! The inner loops of products with packed weights, for x86-64 with AVX2 and FMA.

use std::arch::x86_64::*;
use std::ops::Range;

use super::schedule::{DEPTH_BLOCK, Prefetch, schedule};
use super::{LANES, PANEL};

/// The height of a tile. Six rows of two sums, two vectors of weights, an input and a mask fill the 16 registers.
const TILE_ROWS: usize = 6;

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Multiplies rows of `depth` inputs by consecutive panels.
///
/// # Safety
/// The CPU must have AVX2 and FMA. For each input row, `output` must have 16 writable values per panel, with rows
/// `stride` apart.
#[target_feature(enable = "avx2,fma")]
pub unsafe fn multiply_panels(input: &[f32], depth: usize, panels: &[i16], output: *mut f32, stride: usize) {
    let inputs_per_tile = TILE_ROWS * depth;
    let weights_per_tile = PANEL * depth;
    let tiles_down = input.len().div_ceil(inputs_per_tile);
    let tiles_across = panels.len() / weights_per_tile;
    for first_step in (0..depth).step_by(DEPTH_BLOCK) {
        let steps = first_step..depth.min(first_step + DEPTH_BLOCK);
        for tile in schedule(tiles_down, tiles_across, 1, depth) {
            let rows = &input[tile.row * inputs_per_tile..input.len().min((tile.row + 1) * inputs_per_tile)];
            // The last tile may be short. Its height must be a constant for its sums to stay in registers.
            let multiply = match rows.len() / depth {
                1 => multiply_tile::<1>,
                2 => multiply_tile::<2>,
                3 => multiply_tile::<3>,
                4 => multiply_tile::<4>,
                5 => multiply_tile::<5>,
                _ => multiply_tile::<TILE_ROWS>,
            };
            let panel = &panels[tile.column * weights_per_tile..][..weights_per_tile];
            // SAFETY: the tile lies within the output that the caller promised.
            unsafe {
                let corner = output.add(tile.row * TILE_ROWS * stride + tile.column * PANEL);
                multiply(rows, panel, steps.clone(), tile.prefetch, corner, stride);
            }
        }
    }
}

/// Sums one tile's products over `steps`, on top of the sums that earlier steps left in `output`.
#[target_feature(enable = "avx2,fma")]
unsafe fn multiply_tile<const ROWS: usize>(
    rows: &[f32],
    panel: &[i16],
    steps: Range<usize>,
    prefetch: Prefetch,
    output: *mut f32,
    stride: usize,
) {
    let depth = panel.len() / PANEL;
    assert!(rows.len() == ROWS * depth && steps.end <= depth);
    let high_half = _mm256_set1_epi32(-1 << 16);
    // Each row has one vector for the panel's left eight columns, and one for its right eight.
    let mut sums = [[_mm256_setzero_ps(); 2]; ROWS];
    // SAFETY: reads stay within the lengths checked above, and a prefetch cannot fault. The caller promises that the
    // tile lies within the output.
    unsafe {
        if steps.start > 0 {
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = [_mm256_loadu_ps(output.add(row * stride)), _mm256_loadu_ps(output.add(row * stride + LANES))];
            }
        }
        for step in steps {
            let weights = panel.as_ptr().add(step * PANEL);
            _mm_prefetch::<_MM_HINT_T0>(panel.as_ptr().wrapping_add(prefetch.start + step * prefetch.stride).cast());
            // A bf16 is the high half of an f32. So a shift widens each word's low weight, and a mask its high one.
            let packed = _mm256_loadu_si256(weights.cast());
            let left = _mm256_castsi256_ps(_mm256_slli_epi32::<16>(packed));
            let right = _mm256_castsi256_ps(_mm256_and_si256(packed, high_half));
            for (row, sum) in sums.iter_mut().enumerate() {
                let input = _mm256_set1_ps(*rows.get_unchecked(row * depth + step));
                *sum = [_mm256_fmadd_ps(input, left, sum[0]), _mm256_fmadd_ps(input, right, sum[1])];
            }
        }
        for (row, [left, right]) in sums.into_iter().enumerate() {
            _mm256_storeu_ps(output.add(row * stride), left);
            _mm256_storeu_ps(output.add(row * stride + LANES), right);
        }
    }
}
