//! Attention's arithmetic for one tile and one block of keys. Each vector lane is one query's head, so keys and values
//! are read where they lie, and a softmax needs no sum across lanes. `[V; N]` holds a value for each lane.
//!
//! # Safety
//! Throughout, the CPU must have `V`, and the heads must lie within their rows.
#![allow(clippy::needless_range_loop)]

use super::simd::Vector;
use super::{LANES, Rows, vector};

/// Keys whose sums are in registers at once.
pub(super) const KEYS: usize = 6;
/// In values.
const CACHE_LINE: usize = 16;
/// The score of a key that a lane does not see.
const HIDDEN: f32 = f32::MIN;
/// A lane's highest score before it has seen a key. It is so far above [`HIDDEN`] that those get no weight.
pub(super) const NONE_YET: f32 = HIDDEN / 2.0;

/// One head of some rows of keys, values or their gradients.
#[derive(Clone, Copy)]
pub(super) struct Gathered<'a> {
    pub rows: &'a Rows,
    /// From the block's first to the tile's last. Each is one of the rows, and there is a multiple of [`KEYS`] of them.
    pub slots: &'a [u32],
    /// Where the head starts in a row.
    pub offset: usize,
    pub dim: usize,
}

impl Gathered<'_> {
    #[inline(always)]
    fn head(&self, slot: u32) -> *mut f32 {
        self.rows.at(slot as usize).wrapping_add(self.offset)
    }

    #[inline(always)]
    fn heads(&self, first: usize) -> [*mut f32; KEYS] {
        let slots = &self.slots[first..][..KEYS];
        std::array::from_fn(|key| self.head(slots[key]))
    }

    /// Slots lie anywhere in the pool, so the processor cannot guess them.
    #[inline(always)]
    fn prefetch(&self, first: usize) {
        if first + KEYS <= self.slots.len() {
            let heads = self.heads(first);
            for line in 0..self.dim.div_ceil(CACHE_LINE) {
                heads.iter().for_each(|head| vector::prefetch(head.wrapping_add(line * CACHE_LINE)));
            }
        }
    }
}

#[inline(always)]
unsafe fn add_products<V: Vector, const N: usize>(sums: &mut [V; N], scalar: f32, vectors: &[V; N]) {
    for part in 0..N {
        // SAFETY: as the caller promised.
        sums[part] = unsafe { V::splat(scalar).mul_add(vectors[part], sums[part]) };
    }
}

/// Each head's dot product with each lane, which `by_coordinate` holds. Meanwhile it fetches the heads of `later`.
#[inline(always)]
pub(super) unsafe fn dots<V: Vector, const N: usize>(
    dots: &mut [[V; N]],
    heads: Gathered,
    by_coordinate: &[[V; N]],
    later: Gathered,
) {
    for (group, dots) in dots.as_chunks_mut::<KEYS>().0.iter_mut().enumerate() {
        heads.prefetch((group + 1) * KEYS);
        later.prefetch(group * KEYS);
        // SAFETY: as the caller promised.
        unsafe {
            let (starts, mut sums) = (heads.heads(group * KEYS), [[V::splat(0.0); N]; KEYS]);
            for (coordinate, lanes) in by_coordinate.iter().enumerate() {
                for key in 0..KEYS {
                    add_products(&mut sums[key], *starts[key].add(coordinate), lanes);
                }
            }
            *dots = sums;
        }
    }
}

/// Multiplies each lane's sum by its `factor` and adds the heads under its weights, `R` coordinates at a time.
#[inline(always)]
pub(super) unsafe fn blend<V: Vector, const N: usize, const R: usize>(
    by_coordinate: &mut [[V; N]],
    factor: [V; N],
    heads: Gathered,
    weights: &[[V; N]],
) {
    for (block, stored) in by_coordinate.as_chunks_mut::<R>().0.iter_mut().enumerate() {
        let mut sums = *stored;
        // SAFETY: as the caller promised.
        unsafe {
            for row in 0..R {
                for part in 0..N {
                    sums[row][part] = sums[row][part].mul(factor[part]);
                }
            }
            for (&slot, weights) in heads.slots.iter().zip(weights) {
                for row in 0..R {
                    add_products(&mut sums[row], *heads.head(slot).add(block * R + row), weights);
                }
            }
        }
        *stored = sums;
    }
}

/// Adds to each head the lanes' own heads, which follow each other in `by_lane`, under its weights. Nothing else may
/// use the heads meanwhile.
#[inline(always)]
pub(super) unsafe fn scatter<V: Vector, const N: usize>(heads: Gathered, weights: &[[V; N]], by_lane: &[f32]) {
    let (dim, width) = (heads.dim, N * V::WIDTH);
    for (group, weights) in weights.as_chunks::<KEYS>().0.iter().enumerate() {
        let (starts, weights, left_over) = (heads.heads(group * KEYS), values(weights), dim - dim % width);
        // SAFETY: as the caller promised, and a head is a whole number of narrow vectors.
        unsafe {
            for first in (0..left_over).step_by(width) {
                scatter_part::<V, N>(starts, weights, by_lane, dim, first);
            }
            for first in (left_over..dim).step_by(LANES) {
                scatter_part::<V::Narrow, 1>(starts, weights, by_lane, dim, first);
            }
        }
    }
}

/// The `N` vectors of coordinates from `first` on.
#[inline(always)]
unsafe fn scatter_part<V: Vector, const N: usize>(
    heads: [*mut f32; KEYS],
    weights: &[f32],
    by_lane: &[f32],
    dim: usize,
    first: usize,
) {
    // SAFETY: as the caller promised, and each key has a weight for each lane.
    unsafe {
        let mut sums = [[V::splat(0.0); N]; KEYS];
        for (lane, own) in by_lane.chunks_exact(dim).enumerate() {
            let own = load(own.as_ptr().add(first));
            for key in 0..KEYS {
                add_products(&mut sums[key], *weights.get_unchecked(key * (weights.len() / KEYS) + lane), &own);
            }
        }
        for key in 0..KEYS {
            let before: [V; N] = load(heads[key].add(first));
            for part in 0..N {
                sums[key][part].add(before[part]).store(heads[key].add(first + part * V::WIDTH));
            }
        }
    }
}

#[inline(always)]
unsafe fn load<V: Vector, const N: usize>(from: *const f32) -> [V; N] {
    // SAFETY: as the caller promised.
    unsafe { from.cast::<[V; N]>().read_unaligned() }
}

/// Each key's mask has a bit for each lane that sees it. Lanes outside `in_use` get junk.
#[inline(always)]
pub(super) unsafe fn hide<V: Vector, const N: usize>(scores: &mut [[V; N]], masks: &[u64], in_use: u64) {
    for (scores, &mask) in scores.iter_mut().zip(masks) {
        if mask != in_use {
            for part in 0..N {
                // SAFETY: as the caller promised.
                scores[part] = unsafe { scores[part].select(mask >> (part * V::WIDTH), V::splat(HIDDEN)) };
            }
        }
    }
}

/// 2 to the power of `score - highest`, where `highest` is whole. It changes only the result's exponent, so a softmax
/// has the same bits however its keys fall into blocks.
#[inline(always)]
unsafe fn weight<V: Vector>(score: V, highest: V) -> V {
    // Taylor's series for 2ˣ: (ln 2)ⁿ / n!, from n = 6 down.
    const TERMS: [f32; 7] =
        [1.540_353e-4, 1.333_355_8e-3, 9.618_129e-3, 5.550_411e-2, 0.240_226_5, std::f32::consts::LN_2, 1.0];
    // SAFETY: as the caller promised.
    unsafe {
        let (whole, mut series) = (score.round(), V::splat(TERMS[0]));
        for &term in &TERMS[1..] {
            series = series.mul_add(score.sub(whole), V::splat(term));
        }
        series.scaled(whole.sub(highest))
    }
}

/// Turns scores, in base 2, into weights that sum to `totals`, and brings `highest` up to date. Returns the factor by
/// which the weights of earlier blocks have shrunk.
#[inline(always)]
pub(super) unsafe fn softmax<V: Vector, const N: usize>(
    scores: &mut [[V; N]],
    [highest, totals]: &mut [[V; N]; 2],
) -> [V; N] {
    let (before, mut factor) = (*highest, *highest);
    // SAFETY: as the caller promised.
    unsafe {
        for scores in scores.iter() {
            for part in 0..N {
                highest[part] = scores[part].max(highest[part]);
            }
        }
        for part in 0..N {
            highest[part] = highest[part].round();
            factor[part] = V::splat(1.0).scaled(before[part].sub(highest[part]));
            totals[part] = totals[part].mul(factor[part]);
        }
        for scores in scores {
            for part in 0..N {
                scores[part] = weight(scores[part], highest[part]);
                totals[part] = totals[part].add(scores[part]);
            }
        }
    }
    factor
}

/// Turns scores into weights again, and the gradient at the weights into that at the scores. `means` is each lane's
/// mean of the first gradient, under all of its weights.
#[inline(always)]
pub(super) unsafe fn softmax_backward<V: Vector, const N: usize>(
    scores: &mut [[V; N]],
    gradients: &mut [[V; N]],
    [highest, means]: [[V; N]; 2],
) {
    for (scores, gradients) in scores.iter_mut().zip(gradients) {
        for part in 0..N {
            // SAFETY: as the caller promised.
            unsafe {
                scores[part] = weight(scores[part], highest[part]);
                gradients[part] = gradients[part].sub(means[part]).mul(scores[part]);
            }
        }
    }
}

#[inline(always)]
pub(super) fn values<V: Vector, const N: usize>(lanes: &[[V; N]]) -> &[f32] {
    // SAFETY: a vector is its values and nothing else.
    unsafe { lanes.align_to().1 }
}

#[inline(always)]
pub(super) fn values_mut<V: Vector, const N: usize>(lanes: &mut [[V; N]]) -> &mut [f32] {
    // SAFETY: a vector is its values and nothing else.
    unsafe { lanes.align_to_mut().1 }
}
