//! Attention as one call over packed tokens. The engine and the learner describe their batches in the same way.

mod blocks;

use tch::{Kind, Tensor};

use self::blocks::Blocks;
use crate::kernel::Tiles;
use crate::placement::Placement;
use crate::shim::{self, Offsets, Scope};

/// Consecutive packed tokens of one sequence, and all that they attend to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub queries: usize,
    /// Where the sequence's keys are, from its first token to this segment's last. Sequences that share a prefix name
    /// the same slots.
    pub slots: Vec<u32>,
}

impl Segment {
    pub fn positions(&self) -> std::ops::Range<usize> {
        self.slots.len() - self.queries..self.slots.len()
    }

    /// For each query, the slots that it can see.
    pub(crate) fn visible_slots(&self, window: Option<usize>) -> impl Iterator<Item = &[u32]> {
        self.positions().map(move |position| {
            &self.slots[window.map_or(0, |window| (position + 1).saturating_sub(window))..=position]
        })
    }
}

/// A batch's attention, prepared once for all layers.
pub(crate) enum Attention {
    /// Forage's CPU kernel, which reads the KV pool in place.
    Kernel(Tiles),
    /// On CUDA in 16 bits.
    Flash { slots: Tensor, queries: Offsets, keys: Offsets, window: Option<usize> },
    /// Anywhere else.
    Blocks(Blocks),
}

impl Attention {
    /// `group` is the number of query heads for each head of the keys.
    pub fn new(segments: &[Segment], window: Option<usize>, group: usize, placement: Placement) -> Self {
        if placement.uses_kernel() {
            Self::Kernel(Tiles::new(segments, window, group))
        } else if placement.device.is_cuda() && placement.kind != Kind::Float {
            Self::Flash {
                slots: placement.indices(segments.iter().flat_map(|segment| segment.slots.iter().copied())),
                queries: offsets(segments.iter().map(|segment| segment.queries), placement),
                keys: offsets(segments.iter().map(|segment| segment.slots.len()), placement),
                window,
            }
        } else {
            Self::Blocks(Blocks::new(segments, window, placement))
        }
    }

    /// `[tokens, heads, dim]` queries over `[slots, kv_heads, dim]` keys and values.
    pub fn apply(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        let _scope = Scope::enter(c"forage::attention");
        match self {
            Self::Kernel(tiles) => tiles.apply(query, key, value),
            Self::Flash { slots, queries, keys, window } => {
                let (key, value) = (key.index_select(0, slots), value.index_select(0, slots));
                shim::flash_attention([&query.contiguous(), &key, &value], queries, keys, *window)
            }
            Self::Blocks(blocks) => blocks.apply(query, key, value),
        }
    }
}

fn offsets(lengths: impl Iterator<Item = usize> + Clone, placement: Placement) -> Offsets {
    let ends = lengths.clone().scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    Offsets {
        starts: placement.indices([0].into_iter().chain(ends)).to_kind(Kind::Int),
        longest: lengths.max().unwrap_or(0) as i64,
    }
}
