//! Attention over packed tokens by way of libtorch's dense attention, for where no faster kernel applies.
//!
//! Neighbouring queries form a block. Each block is one dense call over all the keys that any of its queries sees, with
//! a mask. The mask is explicit because `is_causal` aligns the first query with the first key, which is wrong when
//! earlier keys come from the cache.

use std::collections::HashMap;

use tch::{Kind, Tensor};

use super::Segment;
use crate::placement::{Placement, emulates_bf16};
use crate::shim::Scope;

const MOST_QUERIES_PER_BLOCK: usize = 128;
/// A larger block saves calls, but computes more query-key pairs that its mask then hides. A block may hide as many
/// pairs as it needs, and this many more.
const SPARE_PAIRS: usize = 4096;

/// A batch's blocks, in the order of its queries.
pub(crate) struct Blocks {
    /// The slots of each block's keys, one block after another.
    slots: Tensor,
    query_counts: Vec<i64>,
    key_counts: Vec<i64>,
    /// For each block, 0 where a query sees a key and -∞ elsewhere. Shape: `[queries, keys]`.
    masks: Vec<Tensor>,
}

impl Blocks {
    /// `window` is the length of a sliding window.
    pub fn new(segments: &[Segment], window: Option<usize>, placement: Placement) -> Self {
        let _scope = Scope::enter(c"forage::attention_masks");
        let mut blocks: Vec<Block> = Vec::new();
        for visible in segments.iter().flat_map(|segment| segment.visible_slots(window)) {
            let block = match blocks.last_mut() {
                Some(block) if block.has_room_for(visible) => block,
                _ => blocks.push_mut(Block { has_window: window.is_some(), ..Block::default() }),
            };
            block.add_query(visible);
        }
        Self {
            slots: placement.indices(blocks.iter().flat_map(|block| block.slots.iter().copied())),
            query_counts: blocks.iter().map(|block| block.queries.len() as i64).collect(),
            key_counts: blocks.iter().map(|block| block.slots.len() as i64).collect(),
            masks: blocks.iter().map(|block| block.mask(placement)).collect(),
        }
    }

    /// Attends with `[tokens, heads, dim]` queries over `[slots, kv_heads, dim]` keys and values.
    pub fn apply(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        // A CPU that only emulates bf16 is faster in f32.
        let kind = if emulates_bf16(query) { Kind::Float } else { query.kind() };
        let queries = query.split_with_sizes(&self.query_counts, 0);
        let keys = self.gather(key);
        let values = self.gather(value);

        let mut outputs = Vec::with_capacity(self.masks.len());
        for (block, mask) in self.masks.iter().enumerate() {
            outputs.push(dense_attention(&queries[block], &keys[block], &values[block], mask, kind));
        }
        Tensor::cat(&outputs, 0).to_kind(query.kind())
    }

    /// Each block's rows of the keys or the values.
    ///
    /// All blocks share one gather, because the backward pass of each gather allocates a gradient for the whole pool.
    fn gather(&self, pool: &Tensor) -> Vec<Tensor> {
        pool.index_select(0, &self.slots).split_with_sizes(&self.key_counts, 0)
    }
}

/// One block's attention, computed in `kind`. The inputs and the output have the shape `[tokens, heads, dim]`.
fn dense_attention(query: &Tensor, key: &Tensor, value: &Tensor, mask: &Tensor, kind: Kind) -> Tensor {
    // libtorch takes `[batch, heads, tokens, dim]`.
    let heads_first = |tokens: &Tensor| tokens.to_kind(kind).unsqueeze(0).transpose(1, 2);
    let dropout = 0.0;
    let is_causal = false;
    let default_scale = None;
    let enable_gqa = true;
    let output = Tensor::scaled_dot_product_attention(
        &heads_first(query),
        &heads_first(key),
        &heads_first(value),
        Some(&mask.to_kind(kind)),
        dropout,
        is_causal,
        default_scale,
        enable_gqa,
    );
    output.transpose(1, 2).squeeze_dim(0)
}

/// A block while it is being filled.
#[derive(Default)]
struct Block<'a> {
    /// For each query, the slots that it sees.
    queries: Vec<&'a [u32]>,
    /// Every slot that any of the queries sees.
    slots: Vec<u32>,
    /// Each slot's index in `slots`, which is its column in the mask.
    columns: HashMap<u32, usize>,
    /// The number of query-key pairs that the mask does not hide.
    needed_pairs: usize,
    has_window: bool,
}

impl<'a> Block<'a> {
    /// Those of a query's slots that are not in the block yet.
    fn new_slots(&self, visible: &[u32]) -> Vec<u32> {
        let is_in_block = |slot: &u32| self.columns.contains_key(slot);
        // Without a window, a token is only ever in the block with all the tokens before it. So the new slots come
        // last, and a binary search finds the first of them.
        let first_candidate = if self.has_window { 0 } else { visible.partition_point(is_in_block) };
        visible[first_candidate..].iter().copied().filter(|slot| !is_in_block(slot)).collect()
    }

    fn has_room_for(&self, visible: &[u32]) -> bool {
        let computed_pairs = (self.queries.len() + 1) * (self.slots.len() + self.new_slots(visible).len());
        let needed_pairs = self.needed_pairs + visible.len();
        self.queries.len() < MOST_QUERIES_PER_BLOCK && computed_pairs <= 2 * needed_pairs + SPARE_PAIRS
    }

    fn add_query(&mut self, visible: &'a [u32]) {
        for slot in self.new_slots(visible) {
            self.columns.insert(slot, self.slots.len());
            self.slots.push(slot);
        }
        self.needed_pairs += visible.len();
        self.queries.push(visible);
    }

    fn mask(&self, placement: Placement) -> Tensor {
        let mut mask = vec![f32::NEG_INFINITY; self.queries.len() * self.slots.len()];
        for (mask_row, &visible) in mask.chunks_mut(self.slots.len()).zip(&self.queries) {
            for slot in visible {
                mask_row[self.columns[slot]] = 0.0;
            }
        }
        placement.put(&Tensor::from_slice(&mask).view([self.queries.len() as i64, -1]))
    }
}
