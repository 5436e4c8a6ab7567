//! Attention's arithmetic for one tile. Each vector lane is one query's head, so keys and values are read where they
//! lie, and a softmax needs no sum across lanes. `W` is the number of lanes.
#![allow(clippy::needless_range_loop)]

use super::{Rows, exp, vector};

/// Keys whose sums are in registers at once.
pub(super) const KEYS: usize = 6;
/// Keys whose values stay in the first-level cache while each of their coordinates is gone over.
const KEY_BLOCK: usize = 64;
/// In values.
const CACHE_LINE: usize = 16;
const HIDDEN: f32 = f32::MIN;

/// One head of some rows of keys, values or their gradients.
#[derive(Clone, Copy)]
pub(super) struct Gathered<'a> {
    pub rows: &'a Rows,
    /// Each is one of the rows, and there is a multiple of [`KEYS`] of them.
    pub slots: &'a [u32],
    /// Where the head starts in a row.
    pub offset: usize,
}

impl Gathered<'_> {
    #[inline(always)]
    fn head(&self, slot: u32) -> *mut f32 {
        self.rows.at(slot as usize).wrapping_add(self.offset)
    }

    /// Slots lie anywhere in the pool, so the processor cannot guess them.
    #[inline(always)]
    fn prefetch(&self, first: usize, dim: usize) {
        for &slot in self.slots.iter().skip(first).take(KEYS) {
            for start in (0..dim).step_by(CACHE_LINE) {
                vector::prefetch(self.head(slot).wrapping_add(start));
            }
        }
    }
}

#[inline(always)]
pub(super) fn add_products<const R: usize, const W: usize>(
    sums: &mut [[f32; W]; R],
    scalars: [f32; R],
    vector: &[f32; W],
) {
    for row in 0..R {
        for lane in 0..W {
            sums[row][lane] = scalars[row].mul_add(vector[lane], sums[row][lane]);
        }
    }
}

/// Each head's dot product with each lane, of which `by_coordinate` has a vector for each coordinate. With `later`,
/// the heads are taken to be far from the cache, and those are fetched meanwhile.
///
/// # Safety
/// Here and below, the heads must lie within their rows.
#[inline(always)]
pub(super) unsafe fn dots<const W: usize>(
    heads: Gathered,
    by_coordinate: &[[f32; W]],
    later: Option<Gathered>,
) -> Vec<[f32; W]> {
    let mut dots = Vec::with_capacity(heads.slots.len());
    for slots in heads.slots.as_chunks::<KEYS>().0 {
        if let Some(later) = later {
            heads.prefetch(dots.len() + KEYS, by_coordinate.len());
            later.prefetch(dots.len(), by_coordinate.len());
        }
        let (mut starts, mut sums) = ([std::ptr::null_mut(); KEYS], [[0.0; W]; KEYS]);
        for key in 0..KEYS {
            starts[key] = heads.head(slots[key]);
        }
        for (coordinate, vector) in by_coordinate.iter().enumerate() {
            let mut scalars = [0.0; KEYS];
            for key in 0..KEYS {
                // SAFETY: as the caller promised.
                scalars[key] = unsafe { *starts[key].add(coordinate) };
            }
            add_products(&mut sums, scalars, vector);
        }
        dots.extend_from_slice(&sums);
    }
    dots
}

/// For each lane, the heads' sum under its weights, by coordinate, `R` of them at a time.
#[inline(always)]
pub(super) unsafe fn blend<const R: usize, const W: usize>(
    heads: Gathered,
    weights: &[[f32; W]],
    dim: usize,
) -> Vec<[f32; W]> {
    let mut blended = vec![[0.0; W]; dim];
    for (slots, weights) in heads.slots.chunks(KEY_BLOCK).zip(weights.chunks(KEY_BLOCK)) {
        for (block, stored) in blended.as_chunks_mut::<R>().0.iter_mut().enumerate() {
            let mut sums = *stored;
            for (&slot, weights) in slots.iter().zip(weights) {
                // SAFETY: as the caller promised.
                add_products(&mut sums, unsafe { *heads.head(slot).add(block * R).cast::<[f32; R]>() }, weights);
            }
            *stored = sums;
        }
    }
    blended
}

/// Adds to each head the lanes' own heads under its weights, `D` coordinates at a time. `lanes` has those in blocks of
/// `D`. Nothing else may use the heads meanwhile.
#[inline(always)]
pub(super) unsafe fn scatter<const D: usize, const W: usize>(
    heads: Gathered,
    weights: &[[f32; W]],
    lanes: &[[[f32; D]; W]],
) {
    for (slots, weights) in heads.slots.as_chunks::<KEYS>().0.iter().zip(weights.as_chunks::<KEYS>().0) {
        for (block, lanes) in lanes.iter().enumerate() {
            let mut sums = [[0.0; D]; KEYS];
            for key in 0..KEYS {
                // SAFETY: as the caller promised.
                sums[key] = unsafe { *heads.head(slots[key]).add(block * D).cast() };
            }
            // A length that the compiler knows would have it unroll this, and spill the sums.
            for (lane, vector) in lanes.iter().enumerate().take(std::hint::black_box(W)) {
                let mut scalars = [0.0; KEYS];
                for key in 0..KEYS {
                    scalars[key] = weights[key][lane];
                }
                add_products(&mut sums, scalars, vector);
            }
            // Backwards, so that a slot's own sum replaces that of the padding which repeats it.
            for key in (0..KEYS).rev() {
                // SAFETY: as the caller promised.
                unsafe { *heads.head(slots[key]).add(block * D).cast() = sums[key] };
            }
        }
    }
}

/// Turns scores into probabilities. Each key's mask has a bit for each lane that sees it. A lane
/// that is not in use gets junk.
#[inline(always)]
pub(super) fn softmax<const W: usize>(scores: &mut [[f32; W]], masks: &[u16], scale: f32) {
    let (mut highest, mut totals) = ([HIDDEN; W], [f32::MIN_POSITIVE; W]);
    let everyone = masks.iter().fold(0, |all, mask| all | mask);
    for (scores, mask) in scores.iter_mut().zip(masks).filter(|(_, mask)| **mask != everyone) {
        (0..W).filter(|lane| mask & (1 << lane) == 0).for_each(|lane| scores[lane] = HIDDEN);
    }
    for scores in scores.iter() {
        for lane in 0..W {
            highest[lane] = if scores[lane] > highest[lane] { scores[lane] } else { highest[lane] };
        }
    }
    for scores in scores.iter_mut() {
        for lane in 0..W {
            let weight = exp((scores[lane] - highest[lane]) * scale);
            scores[lane] = if scores[lane] == HIDDEN { 0.0 } else { weight };
            totals[lane] += scores[lane];
        }
    }
    totals.iter_mut().for_each(|total| *total = total.recip());
    for scores in scores {
        for lane in 0..W {
            scores[lane] *= totals[lane];
        }
    }
}

/// Turns the gradient at the probabilities into that at the scores.
#[inline(always)]
pub(super) fn softmax_backward<const W: usize>(gradients: &mut [[f32; W]], probabilities: &[[f32; W]], scale: f32) {
    let mut means = [0.0_f32; W];
    for (gradients, probabilities) in gradients.iter().zip(probabilities) {
        for lane in 0..W {
            means[lane] = gradients[lane].mul_add(probabilities[lane], means[lane]);
        }
    }
    for (gradients, probabilities) in gradients.iter_mut().zip(probabilities) {
        for lane in 0..W {
            gradients[lane] = (gradients[lane] - means[lane]) * probabilities[lane] * scale;
        }
    }
}
