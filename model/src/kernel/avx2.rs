//! The inner loops of products with packed weights, for x86-64 with AVX2 and FMA.

use std::arch::x86_64::*;
use std::ops::Range;

use super::{LANES, PANEL, avx512};

/// Six rows of two accumulators, two weights, an input and a mask fill the sixteen vector registers.
const TILE_ROWS: usize = 6;
/// Deeper products go a block at a time, so that a task's weights stay in the second-level cache.
pub const DEPTH_BLOCK: usize = 2048;
const PREFETCH_AHEAD: usize = 1024;
const FEW_TILES: usize = 8;

/// What a tile fetches at each of its steps, in values from its panel's start.
pub struct Ahead {
    pub start: usize,
    pub stride: usize,
}

/// The order in which each tile of rows meets each column, which is `panels` wide.
#[inline(always)]
pub fn schedule(
    tiles: usize,
    columns: usize,
    panels: usize,
    depth: usize,
) -> impl Iterator<Item = (usize, usize, Ahead)> {
    (0..tiles * columns).map(move |index| match tiles {
        // Few rows wait for memory. So they finish one column at a time, and each fetches its share of the next.
        2..=FEW_TILES => {
            let start = PANEL * depth * (panels * tiles + index % tiles) / tiles;
            (index % tiles, index / tiles, Ahead { start, stride: PANEL.div_ceil(tiles) })
        }
        _ => (index / columns, index % columns, Ahead { start: PREFETCH_AHEAD, stride: PANEL }),
    })
}

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

#[inline(always)]
pub fn prefetch(place: *const f32) {
    // SAFETY: every x86-64 has it, and it cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(place.cast()) }
}

/// Multiplies rows of `depth` inputs by consecutive panels, with the widest vectors that the CPU has.
///
/// # Safety
/// For each input row, `output` must have 16 writable values per panel, with rows `stride` apart.
pub unsafe fn multiply_panels(input: &[f32], depth: usize, panels: &[i16], output: *mut f32, stride: usize) {
    let left_over =
        if avx512::detected() { panels.len() % (avx512::TILE_PANELS * PANEL * depth) } else { panels.len() };
    let (wide, narrow) = panels.split_at(panels.len() - left_over);
    // SAFETY: there are wide panels only if the CPU can take them, and each call writes its own panels' columns.
    unsafe {
        if !wide.is_empty() {
            avx512::multiply_panels(input, depth, wide, output, stride);
        }
        multiply_narrow(input, depth, narrow, output.add(wide.len() / depth), stride);
    }
}

#[target_feature(enable = "avx2,fma")]
unsafe fn multiply_narrow(input: &[f32], depth: usize, panels: &[i16], output: *mut f32, stride: usize) {
    let (tiles, count) = (input.len().div_ceil(TILE_ROWS * depth), panels.len() / (PANEL * depth));
    for start in (0..depth).step_by(DEPTH_BLOCK) {
        let steps = start..depth.min(start + DEPTH_BLOCK);
        for (tile, column, ahead) in schedule(tiles, count, 1, depth) {
            let rows = &input[tile * TILE_ROWS * depth..input.len().min((tile + 1) * TILE_ROWS * depth)];
            let multiply = match rows.len() / depth {
                1 => multiply_tile::<1>,
                2 => multiply_tile::<2>,
                3 => multiply_tile::<3>,
                4 => multiply_tile::<4>,
                5 => multiply_tile::<5>,
                _ => multiply_tile::<TILE_ROWS>,
            };
            let panel = &panels[column * PANEL * depth..][..PANEL * depth];
            // SAFETY: this tile's rows and this panel's columns are within what the caller promised.
            unsafe {
                multiply(
                    rows,
                    panel,
                    steps.clone(),
                    ahead,
                    output.add(tile * TILE_ROWS * stride + column * PANEL),
                    stride,
                )
            }
        }
    }
}

/// Sums the products of `steps`, on top of the earlier steps' sums in `output`.
#[target_feature(enable = "avx2,fma")]
unsafe fn multiply_tile<const ROWS: usize>(
    rows: &[f32],
    panel: &[i16],
    steps: Range<usize>,
    ahead: Ahead,
    output: *mut f32,
    stride: usize,
) {
    let depth = panel.len() / PANEL;
    assert!(rows.len() == ROWS * depth && steps.end <= depth);
    let high_half = _mm256_set1_epi32(-1 << 16);
    let mut sums = [[_mm256_setzero_ps(); 2]; ROWS];
    // SAFETY: reads stay within the lengths checked above, a prefetch cannot fault, and the caller vouches for `output`.
    unsafe {
        if steps.start > 0 {
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = [_mm256_loadu_ps(output.add(row * stride)), _mm256_loadu_ps(output.add(row * stride + LANES))];
            }
        }
        for step in steps {
            let packed = panel.as_ptr().add(step * PANEL);
            _mm_prefetch::<_MM_HINT_T0>(panel.as_ptr().wrapping_add(ahead.start + step * ahead.stride).cast());
            let packed = _mm256_loadu_si256(packed.cast());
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
