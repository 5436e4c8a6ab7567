//! The inner loops of products with packed weights, for x86-64 with AVX-512. They give the same bits as AVX2's.

use std::arch::x86_64::*;
use std::ops::Range;

use super::PANEL;
use super::schedule::{DEPTH_BLOCK, Prefetch, schedule};

/// The height of a tile. Eight rows of three sums, three vectors of weights, an input and a shuffle pattern fill most
/// of the 32 registers.
const TILE_ROWS: usize = 8;
/// The width of a tile, in panels. One vector holds a panel's 16 columns.
pub const TILE_PANELS: usize = 3;

pub fn detected() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw")
}

/// Multiplies rows of `depth` inputs by consecutive panels, whose number is a multiple of [`TILE_PANELS`].
///
/// # Safety
/// The CPU must have AVX-512. For each input row, `output` must have 16 writable values per panel, with rows `stride`
/// apart.
#[target_feature(enable = "avx512f,avx512bw")]
pub unsafe fn multiply_panels(input: &[f32], depth: usize, panels: &[i16], output: *mut f32, stride: usize) {
    const TILE_COLUMNS: usize = TILE_PANELS * PANEL;
    let inputs_per_tile = TILE_ROWS * depth;
    let weights_per_tile = TILE_COLUMNS * depth;
    let tiles_down = input.len().div_ceil(inputs_per_tile);
    let tiles_across = panels.len() / weights_per_tile;
    for first_step in (0..depth).step_by(DEPTH_BLOCK) {
        let steps = first_step..depth.min(first_step + DEPTH_BLOCK);
        for tile in schedule(tiles_down, tiles_across, TILE_PANELS, depth) {
            let rows = &input[tile.row * inputs_per_tile..input.len().min((tile.row + 1) * inputs_per_tile)];
            // The last tile may be short. Its height must be a constant for its sums to stay in registers.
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
            let tile_panels = &panels[tile.column * weights_per_tile..][..weights_per_tile];
            // SAFETY: the tile lies within the output that the caller promised.
            unsafe {
                let corner = output.add(tile.row * TILE_ROWS * stride + tile.column * TILE_COLUMNS);
                multiply(rows, tile_panels, steps.clone(), tile.prefetch, corner, stride);
            }
        }
    }
}

/// Sums one tile's products over `steps`, on top of the sums that earlier steps left in `output`.
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn multiply_tile<const ROWS: usize>(
    rows: &[f32],
    panels: &[i16],
    steps: Range<usize>,
    prefetch: Prefetch,
    output: *mut f32,
    stride: usize,
) {
    let depth = panels.len() / (TILE_PANELS * PANEL);
    assert!(rows.len() == ROWS * depth && steps.end <= depth);
    // A step's 16 bf16 weights are loaded into both halves of a vector, and one byte shuffle widens them to f32. The
    // first half takes each word's low weight (columns 0 to 7), and the second its high one (columns 8 to 15).
    let shuffle_pattern: [u32; PANEL] = std::array::from_fn(|column| {
        // A shuffle counts bytes within each group of four words.
        let first_byte = 4 * (column % 4) + 2 * (column / 8);
        // The f32's high two bytes are the weight's. Its low two are zero, which a pattern byte of 0x80 asks for.
        0x0100_8080 + 0x0101_0000 * first_byte as u32
    });
    let mut sums = [[_mm512_setzero_ps(); TILE_PANELS]; ROWS];
    // SAFETY: reads stay within the lengths checked above, and a prefetch cannot fault. The caller promises that the
    // tile lies within the output.
    unsafe {
        let widen = _mm512_loadu_si512(shuffle_pattern.as_ptr().cast());
        if steps.start > 0 {
            for (row, row_sums) in sums.iter_mut().enumerate() {
                *row_sums = std::array::from_fn(|panel| _mm512_loadu_ps(output.add(row * stride + panel * PANEL)));
            }
        }
        for step in steps {
            let weights: [__m512; TILE_PANELS] = std::array::from_fn(|panel| {
                let panel_start = panels.as_ptr().add(panel * PANEL * depth);
                _mm_prefetch::<_MM_HINT_T0>(panel_start.wrapping_add(prefetch.start + step * prefetch.stride).cast());
                let packed = _mm512_broadcast_i64x4(_mm256_loadu_si256(panel_start.add(step * PANEL).cast()));
                _mm512_castsi512_ps(_mm512_shuffle_epi8(packed, widen))
            });
            for (row, row_sums) in sums.iter_mut().enumerate() {
                let input = _mm512_set1_ps(*rows.get_unchecked(row * depth + step));
                for (sum, weight) in row_sums.iter_mut().zip(weights) {
                    *sum = _mm512_fmadd_ps(input, weight, *sum);
                }
            }
        }
        for (row, row_sums) in sums.into_iter().enumerate() {
            for (panel, sum) in row_sums.into_iter().enumerate() {
                _mm512_storeu_ps(output.add(row * stride + panel * PANEL), sum);
            }
        }
    }
}
