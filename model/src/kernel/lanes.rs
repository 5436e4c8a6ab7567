//! Attention's arithmetic for one tile. Each vector lane is one query's head, so keys and values are read where they
//! lie, and a softmax needs no sum across lanes. `W` is the number of lanes, and `R` how many sums of them fit in
//! registers.

use super::{LANES, Rows, exp, vector};

/// Keys whose values stay in the first-level cache while each of their coordinates is gone over.
const KEY_BLOCK: usize = 64;
/// In values.
const CACHE_LINE: usize = 16;
const HIDDEN: f32 = f32::MIN;

/// One head of some rows of keys, values or their gradients.
#[derive(Clone, Copy)]
pub(super) struct Gathered<'a> {
    pub rows: &'a Rows,
    /// Each is one of the rows, and there is a multiple of [`LANES`] of them.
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
    fn prefetch(&self, first: usize, count: usize, dim: usize) {
        for &slot in self.slots.iter().skip(first).take(count) {
            for start in (0..dim).step_by(CACHE_LINE) {
                vector::prefetch(self.head(slot).wrapping_add(start));
            }
        }
    }
}

#[inline(always)]
fn add_products<const R: usize, const W: usize>(sums: &mut [[f32; W]; R], scalars: [f32; R], vector: &[f32; W]) {
    for row in 0..R {
        for lane in 0..W {
            sums[row][lane] = scalars[row].mul_add(vector[lane], sums[row][lane]);
        }
    }
}

/// Each head's dot product with each lane, of which `by_coordinate` has a vector for each coordinate.
/// `later` is brought into the cache meanwhile.
///
/// # Safety
/// Here and below, the heads must lie within their rows.
#[inline(always)]
pub(super) unsafe fn dots<const R: usize, const W: usize>(
    heads: Gathered,
    by_coordinate: &[[f32; W]],
    later: Option<Gathered>,
) -> Vec<[f32; W]> {
    let mut dots = Vec::with_capacity(heads.slots.len());
    for slots in heads.slots.as_chunks::<R>().0 {
        heads.prefetch(dots.len() + R, R, by_coordinate.len());
        if let Some(later) = later {
            later.prefetch(dots.len(), R, by_coordinate.len());
        }
        let (mut starts, mut sums) = ([std::ptr::null_mut(); R], [[0.0; W]; R]);
        for row in 0..R {
            starts[row] = heads.head(slots[row]);
        }
        for (coordinate, vector) in by_coordinate.iter().enumerate() {
            let mut scalars = [0.0; R];
            for row in 0..R {
                // SAFETY: as the caller promised.
                scalars[row] = unsafe { *starts[row].add(coordinate) };
            }
            add_products(&mut sums, scalars, vector);
        }
        dots.extend_from_slice(&sums);
    }
    dots
}

/// For each lane, the heads' sum under its weights, by coordinate.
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

/// Adds to each head the lanes' own vectors under its weights. Nothing else may use the heads meanwhile.
#[inline(always)]
pub(super) unsafe fn scatter<const W: usize>(heads: Gathered, weights: &[[f32; W]], lanes: &[&[f32]]) {
    for (slots, weights) in heads.slots.as_chunks::<LANES>().0.iter().zip(weights.as_chunks::<LANES>().0) {
        for block in 0..lanes[0].len() / LANES {
            let mut sums = [[0.0; LANES]; LANES];
            for (lane, vector) in lanes.iter().enumerate().take(W) {
                let mut scalars = [0.0; LANES];
                for row in 0..LANES {
                    scalars[row] = weights[row][lane];
                }
                add_products(&mut sums, scalars, &vector.as_chunks().0[block]);
            }
            for (&slot, sum) in slots.iter().zip(&sums) {
                // SAFETY: as the caller promised.
                let stored = unsafe { &mut *heads.head(slot).add(block * LANES).cast::<[f32; LANES]>() };
                for lane in 0..LANES {
                    stored[lane] += sum[lane];
                }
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
