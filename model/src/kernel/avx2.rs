//! The kernels' inner loops, for x86-64 with AVX2 and FMA.

use std::arch::x86_64::*;
use std::ops::Range;

use super::{LANES, PANEL};

/// Six rows of two accumulators, two weights, an input and a mask fill the sixteen vector registers.
const TILE_ROWS: usize = 6;
/// Deeper products go a block at a time, so that a task's weights stay in the second-level cache.
const DEPTH_BLOCK: usize = 2048;
const PREFETCH_AHEAD: usize = 1024;

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Multiplies rows of `depth` inputs by consecutive panels.
///
/// # Safety
/// For each input row, `output` must have 16 writable values per panel, with rows `stride` apart.
#[target_feature(enable = "avx2,fma")]
pub unsafe fn multiply_panels(input: &[f32], depth: usize, panels: &[i16], output: *mut f32, stride: usize) {
    for start in (0..depth).step_by(DEPTH_BLOCK) {
        let steps = start..depth.min(start + DEPTH_BLOCK);
        for (tile, rows) in input.chunks(TILE_ROWS * depth).enumerate() {
            let multiply = match rows.len() / depth {
                1 => multiply_tile::<1>,
                2 => multiply_tile::<2>,
                3 => multiply_tile::<3>,
                4 => multiply_tile::<4>,
                5 => multiply_tile::<5>,
                _ => multiply_tile::<TILE_ROWS>,
            };
            for (column, panel) in panels.chunks_exact(PANEL * depth).enumerate() {
                // SAFETY: this tile's rows and this panel's columns are within what the caller promised.
                unsafe {
                    multiply(rows, panel, steps.clone(), output.add(tile * TILE_ROWS * stride + column * PANEL), stride)
                }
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
            _mm_prefetch::<_MM_HINT_T0>(packed.wrapping_add(PREFETCH_AHEAD).cast());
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

/// One head's attention over `slots`, whose keys and values start at multiples of `stride`.
#[target_feature(enable = "avx2,fma")]
pub fn attend(
    query: &[f32],
    [keys, values]: [&[f32]; 2],
    stride: usize,
    slots: &[u32],
    scores: &mut Vec<f32>,
    output: &mut [f32],
) {
    let dim = query.len();
    scores.clear();
    for four in slots.chunks(4) {
        let keys = [0, 1, 2, 3].map(|index| &keys[four[index.min(four.len() - 1)] as usize * stride..][..dim]);
        scores.extend_from_slice(&dot_four(query, keys));
    }
    scores.truncate(slots.len());

    let scale = (dim as f32).sqrt().recip();
    let highest = scores.iter().fold(f32::MIN, |highest, &score| if score > highest { score } else { highest });
    scores.iter_mut().for_each(|score| *score = exp((*score - highest) * scale));
    let normalizer = scores.iter().sum::<f32>().recip();

    let (wide, narrow) = output.split_at_mut(dim - dim % (8 * LANES));
    let narrow_start = wide.len();
    for (block, output) in wide.chunks_exact_mut(8 * LANES).enumerate() {
        weigh::<8>(&values[block * 8 * LANES..], stride, slots, scores, output);
    }
    for (block, output) in narrow.chunks_exact_mut(LANES).enumerate() {
        weigh::<1>(&values[narrow_start + block * LANES..], stride, slots, scores, output);
    }
    output.iter_mut().for_each(|value| *value *= normalizer);
}

#[target_feature(enable = "avx2,fma")]
fn load(values: &[f32], vector: usize) -> __m256 {
    // SAFETY: the slice has just been checked to hold a whole vector.
    unsafe { _mm256_loadu_ps(values[vector * LANES..][..LANES].as_ptr()) }
}

#[target_feature(enable = "avx2,fma")]
fn dot_four(query: &[f32], keys: [&[f32]; 4]) -> [f32; 4] {
    let mut sums = [_mm256_setzero_ps(); 4];
    for vector in 0..query.len() / LANES {
        for (sum, key) in sums.iter_mut().zip(keys) {
            *sum = _mm256_fmadd_ps(load(query, vector), load(key, vector), *sum);
        }
    }
    let halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    let dots = _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves));
    // SAFETY: both types are four f32 values.
    unsafe { std::mem::transmute::<__m128, [f32; 4]>(dots) }
}

/// The weighted sum of `VECTORS` vectors of each slot's value.
#[target_feature(enable = "avx2,fma")]
fn weigh<const VECTORS: usize>(values: &[f32], stride: usize, slots: &[u32], weights: &[f32], output: &mut [f32]) {
    let mut sums = [_mm256_setzero_ps(); VECTORS];
    for (&slot, &weight) in slots.iter().zip(weights) {
        let value = &values[slot as usize * stride..][..VECTORS * LANES];
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = _mm256_fmadd_ps(_mm256_set1_ps(weight), load(value, vector), *sum);
        }
    }
    for (output, sum) in output.chunks_exact_mut(LANES).zip(sums) {
        // SAFETY: the chunk holds a whole vector.
        unsafe { _mm256_storeu_ps(output.as_mut_ptr(), sum) }
    }
}

/// eˣ for x ≤ 0 as 2ⁿ·eʳ, with a Taylor series for the small remainder. Unlike `f32::exp`, it vectorises.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn exp(x: f32) -> f32 {
    // Adding 1.5 × 2²³ rounds to an integer and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Anything smaller is lost in the sum, and could become a slow subnormal.
    let x = if x < -60.0 { -60.0 } else { x };
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let remainder = (rounded - ROUNDER).mul_add(-std::f32::consts::LN_2, x);
    let terms = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = terms.into_iter().fold(1.0_f32 / 720.0, |sum, term| sum.mul_add(remainder, term));
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}
