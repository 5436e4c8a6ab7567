//! Packed attention on libtorch's dense attention: neighbouring queries form blocks, each with its keys and a mask.
//!
//! Masks are explicit because `is_causal` aligns top left, which is wrong for a suffix over cached keys.

use std::collections::HashMap;

use tch::{Kind, Tensor};

use super::Segment;
use crate::placement::{Placement, emulates_bf16};
use crate::shim::Scope;

const MOST_QUERIES: usize = 128;
/// A block may compute this many masked-out pairs, beyond as many as it needs, to save a call.
const SPARE_PAIRS: usize = 4096;

pub(crate) struct Blocks {
    slots: Tensor,
    query_counts: Vec<i64>,
    key_counts: Vec<i64>,
    masks: Vec<Tensor>,
}

#[derive(Default)]
struct Block<'a> {
    rows: Vec<&'a [u32]>,
    slots: Vec<u32>,
    columns: HashMap<u32, usize>,
    needed_pairs: usize,
    windowed: bool,
}

impl<'a> Block<'a> {
    fn missing(&self, row: &[u32]) -> Vec<u32> {
        let is_known = |slot: &u32| self.columns.contains_key(slot);
        // Without a window, a slot's earlier tokens are always in the block with it, so new slots are a suffix.
        let first = if self.windowed { 0 } else { row.partition_point(is_known) };
        row[first..].iter().copied().filter(|slot| !is_known(slot)).collect()
    }

    fn has_room_for(&self, row: &'a [u32]) -> bool {
        let pairs = (self.rows.len() + 1) * (self.slots.len() + self.missing(row).len());
        self.rows.len() < MOST_QUERIES && pairs <= 2 * (self.needed_pairs + row.len()) + SPARE_PAIRS
    }

    fn push(&mut self, row: &'a [u32]) {
        for slot in self.missing(row) {
            self.columns.insert(slot, self.slots.len());
            self.slots.push(slot);
        }
        self.needed_pairs += row.len();
        self.rows.push(row);
    }

    fn mask(&self, placement: Placement) -> Tensor {
        let mut mask = vec![f32::NEG_INFINITY; self.rows.len() * self.slots.len()];
        for (mask, row) in mask.chunks_mut(self.slots.len()).zip(&self.rows) {
            row.iter().for_each(|slot| mask[self.columns[slot]] = 0.0);
        }
        placement.put(&Tensor::from_slice(&mask).view([self.rows.len() as i64, -1]))
    }
}

impl Blocks {
    pub fn new(segments: &[Segment], window: Option<usize>, placement: Placement) -> Self {
        let _scope = Scope::enter(c"forage::attention_masks");
        let mut blocks: Vec<Block> = Vec::new();
        for row in segments.iter().flat_map(|segment| segment.visible_slots(window)) {
            match blocks.last_mut() {
                Some(block) if block.has_room_for(row) => block.push(row),
                _ => blocks.push_mut(Block { windowed: window.is_some(), ..Block::default() }).push(row),
            }
        }
        Self {
            slots: placement.indices(blocks.iter().flat_map(|block| block.slots.iter().copied())),
            query_counts: blocks.iter().map(|block| block.rows.len() as i64).collect(),
            key_counts: blocks.iter().map(|block| block.slots.len() as i64).collect(),
            masks: blocks.iter().map(|block| block.mask(placement)).collect(),
        }
    }

    pub fn apply(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        let kind = if emulates_bf16(query) { Kind::Float } else { query.kind() };
        let by_head = |tokens: &Tensor| tokens.to_kind(kind).unsqueeze(0).transpose(1, 2);
        // One gather and one split, since each gather's backward would allocate a whole gradient.
        let gather = |pool: &Tensor| pool.index_select(0, &self.slots).split_with_sizes(&self.key_counts, 0);
        let (queries, keys, values) = (query.split_with_sizes(&self.query_counts, 0), gather(key), gather(value));
        let outputs: Vec<Tensor> = (0..self.masks.len())
            .map(|block| {
                let [query, key, value] = [&queries, &keys, &values].map(|blocks| by_head(&blocks[block]));
                let mask = Some(&self.masks[block].to_kind(kind));
                let output = Tensor::scaled_dot_product_attention(&query, &key, &value, mask, 0.0, false, None, true);
                output.transpose(1, 2).squeeze_dim(0)
            })
            .collect();
        Tensor::cat(&outputs, 0).to_kind(query.kind())
    }
}
