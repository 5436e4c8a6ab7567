//! Causal attention over packed tokens. Heads of queries that see nearly the same keys form a tile, so that a shared
//! prefix is read once for all of them, in prefill, in decoding and going back.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::lanes::{Gathered, KEYS, blend, dots, scatter, softmax, softmax_backward};
use super::{LANES, Rows};
use crate::attention::Segment;
use crate::shim::{parallel_for, record};

const WIDEST: usize = 2 * LANES;

/// The same for every layer, and for every head of the keys.
#[derive(Clone)]
pub(crate) struct Tiles {
    tiles: Arc<[Tile]>,
    /// Heads of the queries for each head of the keys.
    group: usize,
    rows: usize,
    last_slot: usize,
}

#[derive(Default)]
struct Tile {
    /// Each lane's row of the queries, and its head within the group.
    lanes: Vec<(usize, usize)>,
    slots: Vec<u32>,
    /// For each slot, a bit for each lane that sees it.
    masks: Vec<u16>,
    /// It has a sequence with few queries, whose keys no tile has just read.
    is_sparse: bool,
}

impl Tiles {
    pub fn new(segments: &[Segment], window: Option<usize>, group: usize) -> Self {
        let first_rows =
            segments.iter().scan(0, |rows, segment| Some(std::mem::replace(rows, *rows + segment.queries)));
        let mut sorted: Vec<(&Segment, usize)> = segments.iter().zip(first_rows).collect();
        sorted.sort_by_key(|(segment, _)| &segment.slots);
        // The last row's slots, and where each of them is in the newest tile.
        let (mut tiles, mut last, mut columns): (Vec<Tile>, &[u32], Vec<Option<usize>>) = Default::default();
        for (segment, first_row) in sorted {
            for (position, row) in segment.positions().zip(first_row..) {
                let (slots, mut head) = (&segment.slots[..=position], 0);
                let shared = last.iter().zip(slots).take_while(|(last, own)| last == own).count();
                while head < group {
                    let tile = match tiles.last_mut() {
                        Some(tile) if tile.lanes.len() < WIDEST && 2 * shared >= position => tile,
                        _ => tiles.push_mut(Tile::default()),
                    };
                    columns.truncate(if tile.lanes.is_empty() { 0 } else { shared });
                    columns.resize(slots.len(), None);
                    let (taken, first) = (
                        (group - head).min(WIDEST - tile.lanes.len()),
                        window.map_or(0, |window| slots.len().saturating_sub(window)),
                    );
                    tile.add(row, head..head + taken, &slots[first..], &mut columns[first..]);
                    tile.is_sparse |= segment.queries < WIDEST;
                    head += taken;
                }
                last = slots;
            }
        }
        for Tile { slots, masks, .. } in &mut tiles {
            slots.resize(slots.len().next_multiple_of(KEYS), slots[0]);
            masks.resize(slots.len(), 0);
        }
        let last_slot = segments.iter().flat_map(|segment| &segment.slots).max().map_or(0, |&slot| slot as usize);
        Self { tiles: tiles.into(), group, rows: segments.iter().map(|segment| segment.queries).sum(), last_slot }
    }

    /// `[tokens, heads, dim]` queries over `[slots, kv_heads, dim]` keys and values, which it reads in place.
    pub fn apply(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        let (shape, key_shape) = (query.size(), key.size());
        let (kv_heads, dim) = (key_shape[1] as usize, key_shape[2] as usize);
        assert!(shape == [self.rows, kv_heads * self.group, dim].map(|size| size as i64) && dim.is_multiple_of(LANES));
        assert!(value.size() == key_shape && self.last_slot < key_shape[0] as usize);
        // Rows that lie far apart would crowd into a few of the cache's sets. The KV pool is contiguous as it is.
        let inputs = Inputs {
            tiles: self.clone(),
            dim,
            query: Rows::of(query),
            key: Rows::of(&key.contiguous()),
            value: Rows::of(&value.contiguous()),
        };
        let output = Rows::empty(&shape);
        parallel_for(self.tiles.len() * kv_heads, |task| {
            let work =
                Work { inputs: &inputs, tile: &self.tiles[task % self.tiles.len()], kv_head: task / self.tiles.len() };
            // SAFETY: the shapes and the CPU have been checked, and each head of the output is in one task's lanes.
            unsafe {
                if work.is_wide() { work.forward::<4, WIDEST>(&output) } else { work.forward::<8, LANES>(&output) }
            }
        });
        record([query, key, value], output.tensor, || move |upstream| inputs.backward(upstream))
    }
}

impl Tile {
    fn add(&mut self, row: usize, heads: std::ops::Range<usize>, slots: &[u32], columns: &mut [Option<usize>]) {
        let bits = (((1_u32 << heads.len()) - 1) << self.lanes.len()) as u16;
        self.lanes.extend(heads.map(|head| (row, head)));
        for (&slot, column) in slots.iter().zip(columns) {
            let column = *column.get_or_insert_with(|| {
                self.slots.push(slot);
                self.masks.push(0);
                self.slots.len() - 1
            });
            self.masks[column] |= bits;
        }
    }
}

struct Inputs {
    tiles: Tiles,
    dim: usize,
    query: Rows,
    key: Rows,
    value: Rows,
}

impl Inputs {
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
                let (work, [of_key, of_value]) =
                    (Work { inputs: self, tile, kv_head: task / parts }, &own[task % parts]);
                let gradients = [&of_query, of_key, of_value];
                // SAFETY: as going forward, and this head of this part's sums is this task's.
                unsafe {
                    if work.is_wide() {
                        work.backward::<4, WIDEST>(&upstream, gradients)
                    } else {
                        work.backward::<8, LANES>(&upstream, gradients)
                    }
                }
            }
        });
        let sums = sums.sum_dim_intlist(1, false, Kind::Float);
        [of_query.tensor, sums.get(0), sums.get(1)]
    }
}

/// One tile, under one head of the keys.
struct Work<'a> {
    inputs: &'a Inputs,
    tile: &'a Tile,
    kv_head: usize,
}

impl Work<'_> {
    fn is_wide(&self) -> bool {
        self.tile.lanes.len() > LANES
    }

    #[inline(always)]
    fn gathered<'a>(&'a self, rows: &'a Rows) -> Gathered<'a> {
        Gathered { rows, slots: &self.tile.slots, offset: self.kv_head * self.inputs.dim }
    }

    /// Each lane's row, and where its head starts in it.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tile
            .lanes
            .iter()
            .map(|&(row, head)| (row, (self.kv_head * self.inputs.tiles.group + head) * self.inputs.dim))
    }

    /// The lanes' heads, in blocks of `D` coordinates.
    fn read<const D: usize, const W: usize>(&self, rows: &Rows) -> Vec<[[f32; D]; W]> {
        let mut blocks = vec![[[0.0; D]; W]; self.inputs.dim / D];
        for (lane, (row, start)) in self.places().enumerate() {
            blocks.iter_mut().zip(rows.row(row)[start..].as_chunks().0).for_each(|(lanes, block)| lanes[lane] = *block);
        }
        blocks
    }

    fn by_coordinate<const W: usize>(&self, rows: &Rows) -> Vec<[f32; W]> {
        self.read::<1, W>(rows).into_iter().map(|lanes| lanes.map(|[value]| value)).collect()
    }

    #[inline(always)]
    unsafe fn scatter<const W: usize>(&self, sums: &Rows, weights: &[[f32; W]], lanes: &Rows) {
        // SAFETY: as the caller promised.
        unsafe {
            match self.inputs.dim % WIDEST {
                0 => scatter::<WIDEST, W>(self.gathered(sums), weights, &self.read(lanes)),
                _ => scatter::<LANES, W>(self.gathered(sums), weights, &self.read(lanes)),
            }
        }
    }

    unsafe fn write<const W: usize>(&self, rows: &Rows, by_coordinate: &[[f32; W]]) {
        for (lane, (row, start)) in self.places().enumerate() {
            // SAFETY: the caller vouches that the lanes' heads are its own.
            let head = unsafe { rows.part_mut(row, start, self.inputs.dim) };
            head.iter_mut().zip(by_coordinate).for_each(|(value, vector)| *value = vector[lane]);
        }
    }

    fn scale(&self) -> f32 {
        (self.inputs.dim as f32).sqrt().recip()
    }

    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn forward<const R: usize, const W: usize>(&self, output: &Rows) {
        let Inputs { query, key, value, dim, .. } = self.inputs;
        // SAFETY: as the caller promised.
        unsafe {
            let mut weights = dots::<W>(
                self.gathered(key),
                &self.by_coordinate(query),
                self.tile.is_sparse.then(|| self.gathered(value)),
            );
            softmax(&mut weights, &self.tile.masks, self.scale());
            self.write(output, &blend::<R, W>(self.gathered(value), &weights, *dim));
        }
    }

    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn backward<const R: usize, const W: usize>(
        &self,
        upstream: &Rows,
        [of_query, of_key, of_value]: [&Rows; 3],
    ) {
        let Inputs { query, key, value, dim, .. } = self.inputs;
        // SAFETY: as the caller promised.
        unsafe {
            let mut weights = dots::<W>(self.gathered(key), &self.by_coordinate(query), None);
            softmax(&mut weights, &self.tile.masks, self.scale());
            self.scatter(of_value, &weights, upstream);
            let mut of_scores = dots(self.gathered(value), &self.by_coordinate(upstream), None);
            softmax_backward(&mut of_scores, &weights, self.scale());
            self.scatter(of_key, &of_scores, query);
            self.write(of_query, &blend::<R, W>(self.gathered(key), &of_scores, *dim));
        }
    }
}
