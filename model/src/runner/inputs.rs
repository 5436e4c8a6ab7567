//! A step's inputs as flat tables, which reach the device in one copy.

use tch::Tensor;

use super::adapters::AdapterBank;
use super::batch::StepBatch;
use crate::decoder::DecoderConfig;
use crate::ops::{AttentionTables, PADDING_SLOT};
use crate::staging::{Staging, Table};

/// The tables, while they are still on the host.
pub(super) struct StagedInputs {
    pub staging: Staging,
    real_tokens: usize,
    attention: AttentionTables,
    used_adapter_slots: Vec<usize>,
    tokens: Table,
    positions: Table,
    write_slots: Table,
    adapter_mask: Table,
    decode_tiles: Table,
    prefill_tiles: Table,
    slots: Table,
    output_rows: Table,
}

/// What the forward pass reads. Each tensor is a view of the runner's one buffer.
pub(super) struct Inputs {
    /// This and the next two have the shape `[tokens]`, in which padding counts.
    pub tokens: Tensor,
    pub positions: Tensor,
    pub write_slots: Tensor,
    /// How many tokens come before the padding.
    pub real_tokens: usize,
    /// 1 at the place of each token's adapter in the bank, and 0 elsewhere. Shape: `[tokens, adapters, 1]`.
    pub adapter_mask: Tensor,
    pub used_adapter_slots: Vec<usize>,
    /// The attention tables, on the host.
    pub attention: AttentionTables,
    /// This and the next two are those tables on the device.
    pub decode_tiles: Tensor,
    pub prefill_tiles: Tensor,
    /// Every sequence's slots in the KV pool.
    pub slots: Tensor,
    pub output_rows: Tensor,
}

impl StagedInputs {
    /// Pads the batch to `padded_tokens`. A padding token stores nothing, attends to nothing and has no adapter.
    pub fn new(batch: &StepBatch, padded_tokens: usize, bank: &AdapterBank, config: &DecoderConfig) -> Self {
        let mut positions = Vec::new();
        let mut write_slots = Vec::new();
        let mut adapter_mask = vec![0.0; padded_tokens * bank.slot_count()];
        let mut used_adapter_slots = Vec::new();
        for (segment, adapter) in batch.segments.iter().zip(batch.adapters) {
            if let Some(slot) = adapter.and_then(|adapter| bank.slot_of(adapter)) {
                used_adapter_slots.push(slot);
                for row in positions.len()..positions.len() + segment.queries {
                    adapter_mask[row * bank.slot_count() + slot] = 1.0;
                }
            }
            positions.extend(segment.positions().map(|position| position as f32));
            write_slots.extend(segment.slots[segment.positions()].iter().map(|&slot| slot as i32));
        }
        used_adapter_slots.sort_unstable();
        used_adapter_slots.dedup();

        let mut tokens: Vec<i32> = batch.tokens.iter().map(|&token| token as i32).collect();
        tokens.resize(padded_tokens, 0);
        positions.resize(padded_tokens, 0.0);
        write_slots.resize(padded_tokens, PADDING_SLOT);
        let attention = AttentionTables::new(batch.segments, config.heads_per_kv_head(), padded_tokens);

        // The slots are nearly all of it, and are too many to be moved each time that a vector grows.
        let mut staging = Staging::with_capacity(attention.slots.len() + 32 * padded_tokens + batch.output_rows.len());

        // The order matters to a graph, which finds each table where it was at the capture. In a step that only
        // decodes, the sizes of all the tables before `slots` follow from the padded size.
        Self {
            tokens: staging.integers(tokens),
            positions: staging.floats(positions),
            write_slots: staging.integers(write_slots),
            adapter_mask: staging.floats(adapter_mask),
            decode_tiles: staging.integers(attention.decode_tiles.iter().flat_map(|tile| tile.integers())),
            prefill_tiles: staging.integers(attention.prefill_tiles.iter().flat_map(|tile| tile.integers())),
            slots: staging.integers(attention.slots.iter().map(|&slot| slot as i32)),
            output_rows: staging.integers(batch.output_rows.iter().map(|&row| row as i32)),
            staging,
            real_tokens: batch.tokens.len(),
            attention,
            used_adapter_slots,
        }
    }

    pub fn upload_into(self, buffer: &Tensor) -> Inputs {
        self.staging.upload_into(buffer);
        let tokens = self.tokens.in_buffer(buffer);
        let adapter_mask = self.adapter_mask.in_buffer(buffer);
        let token_count = tokens.size()[0];
        let slot_count = adapter_mask.size()[0] / token_count;
        Inputs {
            tokens,
            positions: self.positions.in_buffer(buffer),
            write_slots: self.write_slots.in_buffer(buffer),
            real_tokens: self.real_tokens,
            adapter_mask: adapter_mask.view([token_count, slot_count, 1]),
            used_adapter_slots: self.used_adapter_slots,
            attention: self.attention,
            decode_tiles: self.decode_tiles.in_buffer(buffer),
            prefill_tiles: self.prefill_tiles.in_buffer(buffer),
            slots: self.slots.in_buffer(buffer),
            output_rows: self.output_rows.in_buffer(buffer),
        }
    }
}
