//! Causal attention over packed tokens, one tile at a time. It serves prefill, decoding and the backward pass.
//!
//! As in FlashAttention, the keys come in blocks under a running softmax, so that what a tile works on stays in the
//! cache at any length. `tiles` says what tiles and lanes are, and `lanes` has the arithmetic.

use std::f32::consts::LOG2_E;
use std::slice;

use tch::{Device, Kind, Tensor};

use super::lanes::{self, Gathered, KEYS, NO_SCORE_YET, RunningSoftmax, floats, floats_mut};
use super::simd::{self, Task, Vector};
use super::tiles::{Tile, Tiles};
use super::{LANES, Rows};
use crate::shim::{parallel_for, record};

/// The number of keys whose scores are held at once.
const KEY_BLOCK: usize = 8 * KEYS;

// The forward pass saves two numbers about each head's softmax for the backward pass. These are their indices.
const HIGHEST_SCORE: usize = 0;
const INVERSE_TOTAL: usize = 1;
const SOFTMAX_STATS: usize = 2;

impl Tiles {
    /// Attends with `[tokens, heads, dim]` queries over `[slots, kv_heads, dim]` keys and values, read in place.
    pub fn apply(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        let shape = query.size();
        let key_shape = key.size();
        let kv_heads = key_shape[1] as usize;
        let dim = key_shape[2] as usize;
        assert!(shape == [self.rows, kv_heads * self.group, dim].map(|size| size as i64) && dim.is_multiple_of(LANES));
        assert!(value.size() == key_shape && self.last_slot < key_shape[0] as usize);

        let call = Call {
            tiles: self.clone(),
            dim,
            query: Rows::of(query),
            // Rows that lie far apart would crowd into a few of the cache's sets, so these are made contiguous.
            // The engine's KV pool is contiguous already, and is not copied.
            key: Rows::of(&key.contiguous()),
            value: Rows::of(&value.contiguous()),
            output: Rows::empty(&shape),
            softmax_stats: Rows::empty(&[shape[0], shape[1], SOFTMAX_STATS as i64]),
        };
        parallel_for(self.tiles.len() * kv_heads, |task| {
            let tile = &self.tiles[task % self.tiles.len()];
            let kv_head = task / self.tiles.len();
            let forward = Forward(Work { call: &call, tile, kv_head });
            // SAFETY: the shapes and the CPU have been checked, and each head of the output is in one task's lanes.
            unsafe { simd::run(tile.lanes.len(), &forward) }
        });
        record([query, key, value], call.output.tensor.detach(), || move |upstream| call.backward(upstream))
    }
}

/// The inputs and outputs of one forward pass, which its backward pass needs again.
struct Call {
    tiles: Tiles,
    /// The number of values in a head.
    dim: usize,
    query: Rows,
    key: Rows,
    value: Rows,
    output: Rows,
    /// For each head, its highest score and the inverse of the total of its weights. Shape: `[tokens, heads, 2]`.
    softmax_stats: Rows,
}

/// What some of the tiles add to the gradients of the keys and values.
struct PartialGradients {
    key: Rows,
    value: Rows,
}

impl Call {
    /// The gradients of the query, the key and the value, given that of the output.
    ///
    /// Tiles share keys, so they cannot add to one gradient in parallel. They are split into one part for each thread,
    /// and each part has sums of its own. The split is fixed, so the result does not depend on timing.
    fn backward(&self, grad_output: &Tensor) -> [Tensor; 3] {
        let kv_heads = self.key.width / self.dim;
        let parts = tch::get_num_threads() as usize;

        // Shape: [2, parts, slots, kv_heads, dim]. The keys' sums come before the values'.
        let sums_shape = [&[2, parts as i64], &self.key.tensor.size()[..]].concat();
        let sums = Tensor::zeros(sums_shape, (Kind::Float, Device::Cpu));
        let partial_gradients: Vec<PartialGradients> = (0..parts as i64)
            .map(|part| PartialGradients {
                key: Rows::of(&sums.get(0).get(part)),
                value: Rows::of(&sums.get(1).get(part)),
            })
            .collect();
        let grad_query = Rows::empty(&grad_output.size());
        let grad_output = Rows::of(grad_output);

        parallel_for(parts * kv_heads, |task| {
            let part = task % parts;
            let kv_head = task / parts;
            for tile in self.tiles.tiles.iter().skip(part).step_by(parts) {
                let backward = Backward {
                    work: Work { call: self, tile, kv_head },
                    grad_output: &grad_output,
                    grad_query: &grad_query,
                    grad_key: &partial_gradients[part].key,
                    grad_value: &partial_gradients[part].value,
                };
                // SAFETY: the forward pass checked the shapes and the CPU. Each head of the query's gradient is in one
                // task's lanes, and only this task writes this KV head of this part's sums.
                unsafe { simd::run(tile.lanes.len(), &backward) }
            }
        });
        let totals = sums.sum_dim_intlist(1, false, Kind::Float);
        [grad_query.tensor, totals.get(0), totals.get(1)]
    }
}

/// One tile under one KV head. Its methods move data between the tensors and the layouts that `lanes` works on.
struct Work<'a> {
    call: &'a Call,
    tile: &'a Tile,
    kv_head: usize,
}

impl Work<'_> {
    /// For each block of keys, the index of its first key and its keys' masks.
    fn key_blocks(&self) -> impl Iterator<Item = (usize, &[u64])> {
        (0..).step_by(KEY_BLOCK).zip(self.tile.masks.chunks(KEY_BLOCK))
    }

    /// This KV head of `rows`, at the tile's slots from `first_key` on.
    #[inline(always)]
    fn gathered<'a>(&'a self, rows: &'a Rows, first_key: usize) -> Gathered<'a> {
        let dim = self.call.dim;
        Gathered { rows, slots: &self.tile.slots[first_key..], offset: self.kv_head * dim, dim }
    }

    /// For each lane, its row and its head among all the query heads.
    fn rows_and_heads(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tile.lanes.iter().map(|lane| (lane.row, self.kv_head * self.call.tiles.group + lane.head))
    }

    /// Each lane's head in a `[tokens, heads, size]` tensor.
    fn heads<'a>(&self, rows: &'a Rows, size: usize) -> impl Iterator<Item = &'a [f32]> {
        self.rows_and_heads().map(move |(row, head)| &rows.row(row)[head * size..][..size])
    }

    /// Copies the lanes' heads to a `[lanes][dim]` buffer, each multiplied by its lane's factor.
    #[inline(always)]
    fn by_lane(&self, rows: &Rows, factor: impl Fn(usize) -> f32) -> Vec<f32> {
        let mut by_lane = Vec::with_capacity(self.tile.lanes.len() * self.call.dim);
        for (lane, head) in self.heads(rows, self.call.dim).enumerate() {
            let factor = factor(lane);
            by_lane.extend(head.iter().map(|value| value * factor));
        }
        by_lane
    }

    /// The queries as `[dim][lanes]`. They are scaled so that the softmax can use powers of 2 in place of e.
    #[inline(always)]
    unsafe fn queries<V: Vector, const N: usize>(&self) -> Vec<[V; N]> {
        let by_lane = self.by_lane(&self.call.query, |_| self.scale() * LOG2_E);
        // SAFETY: the caller promises that the CPU has `V`.
        unsafe { by_coordinate(&by_lane, self.call.dim) }
    }

    /// Writes `[size][lanes]` values to the lanes' heads in `rows`, each multiplied by its lane's factor.
    ///
    /// # Safety
    /// No other task may use those heads.
    #[inline(always)]
    unsafe fn write<V: Vector, const N: usize>(&self, rows: &Rows, source: &[[V; N]], factor: impl Fn(usize) -> f32) {
        let size = source.len();
        for (lane, (row, head)) in self.rows_and_heads().enumerate() {
            // SAFETY: the caller promises that no other task uses this head.
            let target = unsafe { rows.part_mut(row, head * size, size) };
            let factor = factor(lane);
            for (value, lanes) in target.iter_mut().zip(floats(source).chunks_exact(N * V::WIDTH)) {
                *value = lanes[lane] * factor;
            }
        }
    }

    /// Attention's usual 1 / √dim.
    fn scale(&self) -> f32 {
        (self.call.dim as f32).sqrt().recip()
    }
}

/// Transposes `[lanes][size]` to `[size][lanes]`. Lanes that the tile does not use get zeros.
#[inline(always)]
unsafe fn by_coordinate<V: Vector, const N: usize>(by_lane: &[f32], size: usize) -> Vec<[V; N]> {
    // SAFETY: the caller promises that the CPU has `V`.
    let mut transposed = vec![[unsafe { V::splat(0.0) }; N]; size];
    for (lane, head) in by_lane.chunks_exact(size).enumerate() {
        for (lanes, value) in floats_mut(&mut transposed).chunks_exact_mut(N * V::WIDTH).zip(head) {
            lanes[lane] = *value;
        }
    }
    transposed
}

/// Computes `softmax(query · keyᵀ / √dim) · value` for the lanes of one tile.
struct Forward<'a>(Work<'a>);

impl Task for Forward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize, const R: usize>(&self) {
        let work = &self.0;
        let Call { key, value, output, softmax_stats, dim, .. } = work.call;
        // SAFETY: the caller promises that the CPU has `V`, that the shapes fit, and that the lanes are this task's.
        unsafe {
            let queries = work.queries::<V, N>();
            let zeros = [V::splat(0.0); N];
            let mut weighted_values = vec![zeros; *dim];
            let mut score_buffer = [zeros; KEY_BLOCK];
            let mut softmax = RunningSoftmax { highest: [V::splat(NO_SCORE_YET); N], totals: zeros };

            for (first_key, masks) in work.key_blocks() {
                let scores = &mut score_buffer[..masks.len()];
                let keys = work.gathered(key, first_key);
                let values = work.gathered(value, first_key);
                lanes::dot_products(scores, keys, &queries, values);
                lanes::apply_masks(scores, masks, work.tile.all_lanes());
                // This turns the scores into weights.
                let rescale = lanes::softmax(scores, &mut softmax);
                lanes::add_weighted::<V, N, R>(&mut weighted_values, rescale, values, scores);
            }

            let mut inverse_totals = softmax.totals;
            let inverse_by_lane = floats_mut(slice::from_mut(&mut inverse_totals));
            for total in inverse_by_lane.iter_mut() {
                *total = total.recip();
            }
            work.write(output, &weighted_values, |lane| inverse_by_lane[lane]);
            work.write(softmax_stats, &[softmax.highest, inverse_totals], |_| 1.0);
        }
    }
}

/// Computes the gradients for the lanes of one tile. The forward pass kept no weights, so it computes them again.
struct Backward<'a> {
    work: Work<'a>,
    grad_output: &'a Rows,
    grad_query: &'a Rows,
    grad_key: &'a Rows,
    grad_value: &'a Rows,
}

impl Task for Backward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize, const R: usize>(&self) {
        let work = &self.work;
        let Call { query, key, value, output, softmax_stats, dim, .. } = work.call;
        let stats: Vec<&[f32]> = work.heads(softmax_stats, SOFTMAX_STATS).collect();
        let highest_by_lane: Vec<f32> = stats.iter().map(|stats| stats[HIGHEST_SCORE]).collect();
        // The weights below are not normalized. It is cheaper to divide this gradient by their total instead.
        let grad_output_by_lane = work.by_lane(self.grad_output, |lane| stats[lane][INVERSE_TOTAL]);
        // The softmax's gradient needs the weighted mean of the weights' gradients, which is `grad_output · output`.
        let means_by_lane: Vec<f32> = grad_output_by_lane
            .chunks_exact(*dim)
            .zip(work.heads(output, *dim))
            .map(|(gradient, output)| gradient.iter().zip(output).map(|(gradient, output)| gradient * output).sum())
            .collect();
        let queries_by_lane = work.by_lane(query, |_| work.scale());

        // SAFETY: the caller promises that the CPU has `V`, that the shapes fit, and that the lanes and the sums for
        // the keys and values are this task's.
        unsafe {
            let queries = work.queries::<V, N>();
            let grad_output = by_coordinate(&grad_output_by_lane, *dim);
            let highest = by_coordinate(&highest_by_lane, 1)[0];
            let means = by_coordinate(&means_by_lane, 1)[0];
            let zeros = [V::splat(0.0); N];
            let mut grad_query = vec![zeros; *dim];
            let mut score_buffer = [zeros; KEY_BLOCK];
            let mut gradient_buffer = [zeros; KEY_BLOCK];

            for (first_key, masks) in work.key_blocks() {
                let scores = &mut score_buffer[..masks.len()];
                let gradients = &mut gradient_buffer[..masks.len()];
                let keys = work.gathered(key, first_key);
                let grad_keys = work.gathered(self.grad_key, first_key);
                let values = work.gathered(value, first_key);
                let grad_values = work.gathered(self.grad_value, first_key);

                lanes::dot_products(scores, keys, &queries, grad_keys);
                lanes::apply_masks(scores, masks, work.tile.all_lanes());
                lanes::dot_products(gradients, values, &grad_output, grad_values);
                lanes::softmax_backward(scores, gradients, highest, means);
                // That call has changed what both buffers hold.
                let weights = &*scores;
                let grad_scores = &*gradients;

                lanes::add_weighted::<V, N, R>(&mut grad_query, [V::splat(1.0); N], keys, grad_scores);
                lanes::scatter_add(grad_keys, grad_scores, &queries_by_lane);
                lanes::scatter_add(grad_values, weights, &grad_output_by_lane);
            }
            work.write(self.grad_query, &grad_query, |_| work.scale());
        }
    }
}
