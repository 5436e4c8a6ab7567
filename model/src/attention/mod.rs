//! Attention as one call over packed tokens. The engine and the learner describe their batches in the same way.

mod blocks;
mod segment;

use tch::{Kind, Tensor};

use self::blocks::Blocks;
pub use self::segment::Segment;
use crate::kernel::Tiles;
use crate::placement::Placement;
use crate::shim::{self, Offsets, Scope};

/// A batch's attention, prepared once for all layers.
pub(crate) enum Attention {
    /// Forage's CPU kernel, which reads the KV pool in place.
    Kernel(Tiles),
    /// libtorch's flash attention, on CUDA in bf16. It needs a gathered copy of each sequence's keys and values.
    Flash { slots: Tensor, queries: Offsets, keys: Offsets, window: Option<usize> },
    /// libtorch's dense attention, anywhere else.
    Blocks(Blocks),
}

impl Attention {
    /// `group` is the number of query heads for each head of the keys.
    pub fn new(segments: &[Segment], window: Option<usize>, group: usize, placement: Placement) -> Self {
        if placement.uses_cpu_kernel() {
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
                let key = key.index_select(0, slots);
                let value = value.index_select(0, slots);
                shim::flash_attention(&query.contiguous(), &key, &value, queries, keys, *window)
            }
            Self::Blocks(blocks) => blocks.apply(query, key, value),
        }
    }
}

fn offsets(lengths: impl Iterator<Item = usize>, placement: Placement) -> Offsets {
    let mut starts = vec![0];
    let mut longest = 0;
    for length in lengths {
        starts.push(starts[starts.len() - 1] + length);
        longest = longest.max(length);
    }
    Offsets { starts: placement.indices(starts).to_kind(Kind::Int), longest: longest as i64 }
}
