//! Attention's arithmetic for one tile and one block of keys.
//!
//! Vectors run across the tile's lanes, and each lane is one head of one query. So keys and values are read where they
//! lie, one number at a time, and a softmax needs no sum across a vector.
//!
//! A `[V; N]` is `N` vectors side by side, with one value for each lane. A slice of them is either `[keys][lanes]`, for
//! scores and weights, or `[dim][lanes]`, which is called *by coordinate*. *By lane* means `[lanes][dim]`.
//!
//! # Safety
//! Every unsafe function here has the same contract: the CPU must have the instructions of `V`, and the heads of each
//! [`Gathered`] must lie within its rows.
#![allow(clippy::needless_range_loop)]

use super::simd::Vector;
use super::{LANES, Rows, vector};

/// The number of keys whose sums are in registers at once.
pub(super) const KEYS: usize = 6;
/// The number of f32 values in a cache line.
const CACHE_LINE: usize = 16;
/// The score of a key that a lane does not see.
const MASKED_SCORE: f32 = f32::MIN;
/// A lane's highest score before it has seen a key. It is so far above [`MASKED_SCORE`] that masked keys get no weight.
pub(super) const NO_SCORE_YET: f32 = MASKED_SCORE / 2.0;

/// One head of some rows of the keys, the values or their gradients. Nothing is copied.
#[derive(Clone, Copy)]
pub(super) struct Gathered<'a> {
    pub rows: &'a Rows,
    /// Indices of rows, from the block's first key to the tile's last. Their number is a multiple of [`KEYS`].
    pub slots: &'a [u32],
    /// Where the head starts in a row.
    pub offset: usize,
    /// The number of values in the head.
    pub dim: usize,
}

impl Gathered<'_> {
    #[inline(always)]
    fn head(&self, slot: u32) -> *mut f32 {
        self.rows.at(slot as usize).wrapping_add(self.offset)
    }

    /// The heads of the [`KEYS`] keys from `first_key` on.
    #[inline(always)]
    fn heads(&self, first_key: usize) -> [*mut f32; KEYS] {
        let slots = &self.slots[first_key..][..KEYS];
        std::array::from_fn(|key| self.head(slots[key]))
    }

    /// Slots lie anywhere in the KV pool, so the processor cannot predict them by itself.
    #[inline(always)]
    fn prefetch(&self, first_key: usize) {
        if first_key + KEYS <= self.slots.len() {
            let heads = self.heads(first_key);
            for line in 0..self.dim.div_ceil(CACHE_LINE) {
                for head in &heads {
                    vector::prefetch(head.wrapping_add(line * CACHE_LINE));
                }
            }
        }
    }
}

/// `sums += scalar * vectors`
#[inline(always)]
unsafe fn add_products<V: Vector, const N: usize>(sums: &mut [V; N], scalar: f32, vectors: &[V; N]) {
    for part in 0..N {
        // SAFETY: the caller keeps this module's contract.
        sums[part] = unsafe { V::splat(scalar).mul_add(vectors[part], sums[part]) };
    }
}

/// Sets `output[key][lane]` to the dot product of that key's head with that lane of `by_coordinate`.
///
/// Meanwhile it prefetches `needed_later`, which the caller is about to use.
#[inline(always)]
pub(super) unsafe fn dot_products<V: Vector, const N: usize>(
    output: &mut [[V; N]],
    heads: Gathered,
    by_coordinate: &[[V; N]],
    needed_later: Gathered,
) {
    for (group, group_output) in output.as_chunks_mut::<KEYS>().0.iter_mut().enumerate() {
        heads.prefetch((group + 1) * KEYS);
        needed_later.prefetch(group * KEYS);
        // SAFETY: the caller keeps this module's contract.
        unsafe {
            let starts = heads.heads(group * KEYS);
            let mut sums = [[V::splat(0.0); N]; KEYS];
            for (coordinate, lanes) in by_coordinate.iter().enumerate() {
                for key in 0..KEYS {
                    add_products(&mut sums[key], *starts[key].add(coordinate), lanes);
                }
            }
            *group_output = sums;
        }
    }
}

/// Multiplies each lane of `by_coordinate` by its `factor`, and then adds each key's head times `weights[key][lane]`.
///
/// It keeps the sums of `R` coordinates in registers at a time.
#[inline(always)]
pub(super) unsafe fn add_weighted<V: Vector, const N: usize, const R: usize>(
    by_coordinate: &mut [[V; N]],
    factor: [V; N],
    heads: Gathered,
    weights: &[[V; N]],
) {
    for (block, stored) in by_coordinate.as_chunks_mut::<R>().0.iter_mut().enumerate() {
        let mut sums = *stored;
        // SAFETY: the caller keeps this module's contract.
        unsafe {
            for coordinate in 0..R {
                for part in 0..N {
                    sums[coordinate][part] = sums[coordinate][part].mul(factor[part]);
                }
            }
            for (&slot, key_weights) in heads.slots.iter().zip(weights) {
                for coordinate in 0..R {
                    add_products(&mut sums[coordinate], *heads.head(slot).add(block * R + coordinate), key_weights);
                }
            }
        }
        *stored = sums;
    }
}

/// Adds to each key's head the sum over the lanes of `weights[key][lane] * by_lane[lane]`.
///
/// The sum is across lanes, so here the vectors run along a head's coordinates instead.
///
/// # Safety
/// Besides this module's contract, nothing else may use the heads meanwhile.
#[inline(always)]
pub(super) unsafe fn scatter_add<V: Vector, const N: usize>(heads: Gathered, weights: &[[V; N]], by_lane: &[f32]) {
    let dim = heads.dim;
    let width = N * V::WIDTH;
    for (group, group_weights) in weights.as_chunks::<KEYS>().0.iter().enumerate() {
        let starts = heads.heads(group * KEYS);
        let group_weights = floats(group_weights);
        // Coordinates that do not fill `N` vectors are left to narrow vectors.
        let first_left_over = dim - dim % width;
        // SAFETY: the caller keeps the contract, and a head is a whole number of narrow vectors.
        unsafe {
            for first in (0..first_left_over).step_by(width) {
                scatter_add_part::<V, N>(starts, group_weights, by_lane, dim, first);
            }
            for first in (first_left_over..dim).step_by(LANES) {
                scatter_add_part::<V::Narrow, 1>(starts, group_weights, by_lane, dim, first);
            }
        }
    }
}

/// Does [`scatter_add`] for [`KEYS`] heads, and for the `N` vectors of coordinates from `first_coordinate` on.
#[inline(always)]
unsafe fn scatter_add_part<V: Vector, const N: usize>(
    heads: [*mut f32; KEYS],
    weights: &[f32],
    by_lane: &[f32],
    dim: usize,
    first_coordinate: usize,
) {
    let weights_per_key = weights.len() / KEYS;
    // SAFETY: the caller keeps the contract of `scatter_add`, and each key has a weight for each lane.
    unsafe {
        let mut sums = [[V::splat(0.0); N]; KEYS];
        for (lane, lane_head) in by_lane.chunks_exact(dim).enumerate() {
            let coordinates = load(lane_head.as_ptr().add(first_coordinate));
            for key in 0..KEYS {
                add_products(&mut sums[key], *weights.get_unchecked(key * weights_per_key + lane), &coordinates);
            }
        }
        for key in 0..KEYS {
            let before: [V; N] = load(heads[key].add(first_coordinate));
            for part in 0..N {
                sums[key][part].add(before[part]).store(heads[key].add(first_coordinate + part * V::WIDTH));
            }
        }
    }
}

#[inline(always)]
unsafe fn load<V: Vector, const N: usize>(from: *const f32) -> [V; N] {
    // SAFETY: the caller promises that `N` vectors can be read there.
    unsafe { from.cast::<[V; N]>().read_unaligned() }
}

/// Gives [`MASKED_SCORE`] to each key in the lanes whose bit in its mask is 0.
///
/// A key whose mask is `all_lanes` is skipped, which leaves junk in the lanes that the tile does not use.
#[inline(always)]
pub(super) unsafe fn apply_masks<V: Vector, const N: usize>(scores: &mut [[V; N]], masks: &[u64], all_lanes: u64) {
    for (key_scores, &mask) in scores.iter_mut().zip(masks) {
        if mask != all_lanes {
            for part in 0..N {
                let visible = mask >> (part * V::WIDTH);
                // SAFETY: the caller keeps this module's contract.
                key_scores[part] = unsafe { key_scores[part].select(visible, V::splat(MASKED_SCORE)) };
            }
        }
    }
}

/// 2 to the power of `score - highest`, where `highest` is a whole number.
///
/// `highest` changes only the result's exponent, which is exact. So a softmax has the same bits however its keys fall
/// into blocks.
#[inline(always)]
unsafe fn weight<V: Vector>(score: V, highest: V) -> V {
    // The coefficients of Taylor's series for 2ˣ, which are (ln 2)ⁿ / n!, from n = 6 down to 0.
    const TERMS: [f32; 7] =
        [1.540_353e-4, 1.333_355_8e-3, 9.618_129e-3, 5.550_411e-2, 0.240_226_5, std::f32::consts::LN_2, 1.0];
    // SAFETY: the caller keeps this module's contract.
    unsafe {
        let whole = score.round();
        let fraction = score.sub(whole);
        let mut series = V::splat(TERMS[0]);
        for &term in &TERMS[1..] {
            series = series.mul_add(fraction, V::splat(term));
        }
        series.times_power_of_two(whole.sub(highest))
    }
}

/// What each lane's softmax knows of the blocks of keys that it has seen so far.
pub(super) struct RunningSoftmax<V, const N: usize> {
    /// The highest score, rounded to a whole number. The weights are relative to it.
    pub highest: [V; N],
    /// The sum of the weights.
    pub totals: [V; N],
}

/// Turns a block's scores, in base 2, into weights that are not normalized, and adds them to the running softmax.
///
/// A new highest score shrinks the weights of the earlier blocks. Returns the factor by which they have shrunk.
#[inline(always)]
pub(super) unsafe fn softmax<V: Vector, const N: usize>(
    scores: &mut [[V; N]],
    running: &mut RunningSoftmax<V, N>,
) -> [V; N] {
    let RunningSoftmax { highest, totals } = running;
    let highest_before = *highest;
    // SAFETY: the caller keeps this module's contract.
    unsafe {
        for key_scores in scores.iter() {
            for part in 0..N {
                highest[part] = key_scores[part].max(highest[part]);
            }
        }
        let mut factor = [V::splat(0.0); N];
        for part in 0..N {
            highest[part] = highest[part].round();
            factor[part] = V::splat(1.0).times_power_of_two(highest_before[part].sub(highest[part]));
            totals[part] = totals[part].mul(factor[part]);
        }
        for key_scores in scores {
            for part in 0..N {
                key_scores[part] = weight(key_scores[part], highest[part]);
                totals[part] = totals[part].add(key_scores[part]);
            }
        }
        factor
    }
}

/// Turns `scores` into weights, and turns `gradients` from those of the weights into those of the scores.
///
/// `highest` is each lane's highest score. `means` is the weighted mean of each lane's `gradients`, over all its keys.
#[inline(always)]
pub(super) unsafe fn softmax_backward<V: Vector, const N: usize>(
    scores: &mut [[V; N]],
    gradients: &mut [[V; N]],
    highest: [V; N],
    means: [V; N],
) {
    for (key_scores, key_gradients) in scores.iter_mut().zip(gradients) {
        for part in 0..N {
            // SAFETY: the caller keeps this module's contract.
            unsafe {
                key_scores[part] = weight(key_scores[part], highest[part]);
                key_gradients[part] = key_gradients[part].sub(means[part]).mul(key_scores[part]);
            }
        }
    }
}

/// Views vectors as the numbers that they hold.
#[inline(always)]
pub(super) fn floats<V: Vector, const N: usize>(vectors: &[[V; N]]) -> &[f32] {
    // SAFETY: a vector consists of f32 values and nothing else.
    unsafe { vectors.align_to().1 }
}

/// Views vectors as the numbers that they hold, for writing.
#[inline(always)]
pub(super) fn floats_mut<V: Vector, const N: usize>(vectors: &mut [[V; N]]) -> &mut [f32] {
    // SAFETY: a vector consists of f32 values and nothing else.
    unsafe { vectors.align_to_mut().1 }
}
