//! Causal attention over packed tokens, a tile at a time: in prefill, in decoding and going back. Keys come in blocks
//! under a running softmax, so that what a tile works on stays in the cache at any length.

use std::f32::consts::LOG2_E;

use tch::{Device, Kind, Tensor};

use super::lanes::{self, Gathered, KEYS, NONE_YET, values, values_mut};
use super::simd::{self, Task, Vector};
use super::tiles::{Tile, Tiles};
use super::{LANES, Rows};
use crate::shim::{parallel_for, record};

const KEY_BLOCK: usize = 8 * KEYS;

impl Tiles {
    /// `[tokens, heads, dim]` queries over `[slots, kv_heads, dim]` keys and values, which it reads in place.
    pub fn apply(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        let (shape, key_shape) = (query.size(), key.size());
        let (kv_heads, dim) = (key_shape[1] as usize, key_shape[2] as usize);
        assert!(shape == [self.rows, kv_heads * self.group, dim].map(|size| size as i64) && dim.is_multiple_of(LANES));
        assert!(value.size() == key_shape && self.last_slot < key_shape[0] as usize);
        // Rows that lie far apart would crowd into a few of the cache's sets. The KV pool is contiguous as it is.
        let call = Call {
            tiles: self.clone(),
            dim,
            query: Rows::of(query),
            key: Rows::of(&key.contiguous()),
            value: Rows::of(&value.contiguous()),
            output: Rows::empty(&shape),
            softmaxes: Rows::empty(&[shape[0], shape[1], 2]),
        };
        parallel_for(self.tiles.len() * kv_heads, |task| {
            let (tile, kv_head) = (&self.tiles[task % self.tiles.len()], task / self.tiles.len());
            // SAFETY: the shapes and the CPU have been checked, and each head of the output is in one task's lanes.
            unsafe { simd::run(tile.lanes.len(), &Forward(Work { call: &call, tile, kv_head })) }
        });
        record([query, key, value], call.output.tensor.detach(), || move |upstream| call.backward(upstream))
    }
}

struct Call {
    tiles: Tiles,
    dim: usize,
    query: Rows,
    key: Rows,
    value: Rows,
    output: Rows,
    /// For each head, its highest score and the inverse of its weights' total.
    softmaxes: Rows,
}

impl Call {
    /// Tiles share keys, so each thread's worth of them sums into gradients of its own, in a fixed order.
    fn backward(&self, upstream: &Tensor) -> [Tensor; 3] {
        let (shape, kv_heads, parts) =
            (self.key.tensor.size(), self.key.width / self.dim, tch::get_num_threads() as usize);
        let sums = Tensor::zeros([&[2, parts as i64], &shape[..]].concat(), (Kind::Float, Device::Cpu));
        let own: Vec<[Rows; 2]> =
            (0..parts as i64).map(|part| [0, 1].map(|which| Rows::of(&sums.get(which).get(part)))).collect();
        let (of_query, upstream) = (Rows::empty(&upstream.size()), Rows::of(upstream));
        parallel_for(parts * kv_heads, |task| {
            for tile in self.tiles.tiles.iter().skip(task % parts).step_by(parts) {
                let (work, [of_key, of_value]) = (Work { call: self, tile, kv_head: task / parts }, &own[task % parts]);
                let backward = Backward { work, upstream: &upstream, of_query: &of_query, of_key, of_value };
                // SAFETY: as going forward, and this head of this part's sums is this task's.
                unsafe { simd::run(tile.lanes.len(), &backward) }
            }
        });
        let sums = sums.sum_dim_intlist(1, false, Kind::Float);
        [of_query.tensor, sums.get(0), sums.get(1)]
    }
}

/// One tile, under one head of the keys.
struct Work<'a> {
    call: &'a Call,
    tile: &'a Tile,
    kv_head: usize,
}

impl Work<'_> {
    /// Each block's first key, and its masks.
    fn blocks(&self) -> impl Iterator<Item = (usize, &[u64])> {
        (0..).step_by(KEY_BLOCK).zip(self.tile.masks.chunks(KEY_BLOCK))
    }

    #[inline(always)]
    fn gathered<'a>(&'a self, rows: &'a Rows, first: usize) -> Gathered<'a> {
        Gathered { rows, slots: &self.tile.slots[first..], offset: self.kv_head * self.call.dim, dim: self.call.dim }
    }

    /// Each lane's row, and its head in it.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tile.lanes.iter().map(|&(row, head)| (row, self.kv_head * self.call.tiles.group + head))
    }

    /// Each lane's `size` values.
    fn heads<'a>(&self, rows: &'a Rows, size: usize) -> impl Iterator<Item = &'a [f32]> {
        self.places().map(move |(row, head)| &rows.row(row)[head * size..][..size])
    }

    /// The lanes' heads one after another, each times its factor.
    #[inline(always)]
    fn by_lane(&self, rows: &Rows, factor: impl Fn(usize) -> f32) -> Vec<f32> {
        let mut by_lane = Vec::with_capacity(self.tile.lanes.len() * self.call.dim);
        for (lane, head) in self.heads(rows, self.call.dim).enumerate() {
            let factor = factor(lane);
            by_lane.extend(head.iter().map(|value| value * factor));
        }
        by_lane
    }

    /// Queries whose dot products are scores in base 2.
    #[inline(always)]
    unsafe fn queries<V: Vector, const N: usize>(&self) -> Vec<[V; N]> {
        // SAFETY: as the caller promised.
        unsafe { by_coordinate(&self.by_lane(&self.call.query, |_| self.scale() * LOG2_E), self.call.dim) }
    }

    /// Writes the lanes' heads, each times its factor. They must be the caller's own.
    #[inline(always)]
    unsafe fn write<V: Vector, const N: usize>(&self, rows: &Rows, heads: &[[V; N]], factor: impl Fn(usize) -> f32) {
        for (lane, (row, head)) in self.places().enumerate() {
            // SAFETY: as the caller promised.
            let (head, factor) = (unsafe { rows.part_mut(row, head * heads.len(), heads.len()) }, factor(lane));
            for (value, lanes) in head.iter_mut().zip(values(heads).chunks_exact(N * V::WIDTH)) {
                *value = lanes[lane] * factor;
            }
        }
    }

    fn scale(&self) -> f32 {
        (self.call.dim as f32).sqrt().recip()
    }
}

/// Transposes heads of `size` values. Lanes that are left over get zeros.
#[inline(always)]
unsafe fn by_coordinate<V: Vector, const N: usize>(by_lane: &[f32], size: usize) -> Vec<[V; N]> {
    // SAFETY: as the caller promised.
    let mut transposed = vec![[unsafe { V::splat(0.0) }; N]; size];
    for (lane, head) in by_lane.chunks_exact(size).enumerate() {
        for (lanes, value) in values_mut(&mut transposed).chunks_exact_mut(N * V::WIDTH).zip(head) {
            lanes[lane] = *value;
        }
    }
    transposed
}

struct Forward<'a>(Work<'a>);

impl Task for Forward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize, const R: usize>(&self) {
        let (work, Call { key, value, output, softmaxes, dim, .. }) = (&self.0, self.0.call);
        // SAFETY: as the caller promised.
        unsafe {
            let (queries, zeros) = (work.queries::<V, N>(), [V::splat(0.0); N]);
            let (mut sums, mut scores) = (vec![zeros; *dim], [zeros; KEY_BLOCK]);
            let mut softmax = [[V::splat(NONE_YET); N], zeros];
            for (first, masks) in work.blocks() {
                let (scores, values) = (&mut scores[..masks.len()], work.gathered(value, first));
                lanes::dots(scores, work.gathered(key, first), &queries, values);
                lanes::hide(scores, masks, work.tile.in_use());
                let factor = lanes::softmax(scores, &mut softmax);
                lanes::blend::<V, N, R>(&mut sums, factor, values, scores);
            }
            values_mut(&mut softmax[1..]).iter_mut().for_each(|total| *total = total.recip());
            work.write(output, &sums, |lane| values(&softmax[1..])[lane]);
            work.write(softmaxes, &softmax, |_| 1.0);
        }
    }
}

struct Backward<'a> {
    work: Work<'a>,
    upstream: &'a Rows,
    of_query: &'a Rows,
    of_key: &'a Rows,
    of_value: &'a Rows,
}

impl Task for Backward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize, const R: usize>(&self) {
        let (work, Call { query, key, value, output, softmaxes, dim, .. }) = (&self.work, self.work.call);
        let softmaxes: Vec<&[f32]> = work.heads(softmaxes, 2).collect();
        // Dividing this by the weights' total spares dividing each weight.
        let upstream = work.by_lane(self.upstream, |lane| softmaxes[lane][1]);
        let pairs = upstream.chunks_exact(*dim).zip(work.heads(output, *dim)).zip(&softmaxes);
        let highest_and_means: Vec<f32> = pairs
            .flat_map(|((upstream, output), softmax)| {
                [softmax[0], upstream.iter().zip(output).map(|(upstream, output)| upstream * output).sum()]
            })
            .collect();
        let scaled_queries = work.by_lane(query, |_| work.scale());
        // SAFETY: as the caller promised.
        unsafe {
            let (queries, zeros) = (work.queries::<V, N>(), [V::splat(0.0); N]);
            let (of_output, known) = (by_coordinate(&upstream, *dim), by_coordinate(&highest_and_means, 2));
            let (mut sums, mut scores, mut of_scores) = (vec![zeros; *dim], [zeros; KEY_BLOCK], [zeros; KEY_BLOCK]);
            for (first, masks) in work.blocks() {
                let (scores, of_scores) = (&mut scores[..masks.len()], &mut of_scores[..masks.len()]);
                let (keys, of_keys) = (work.gathered(key, first), work.gathered(self.of_key, first));
                let (values, of_values) = (work.gathered(value, first), work.gathered(self.of_value, first));
                lanes::dots(scores, keys, &queries, of_keys);
                lanes::hide(scores, masks, work.tile.in_use());
                lanes::dots(of_scores, values, &of_output, of_values);
                lanes::softmax_backward(scores, of_scores, [known[0], known[1]]);
                lanes::blend::<V, N, R>(&mut sums, [V::splat(1.0); N], keys, of_scores);
                lanes::scatter(of_keys, of_scores, &scaled_queries);
                lanes::scatter(of_values, scores, &upstream);
            }
            work.write(self.of_query, &sums, |_| work.scale());
        }
    }
}
