//! How large an engine is. Each role chooses this for its own engine.

use crate::decoder::Decoder;

#[derive(Clone, Copy, Debug)]
pub struct EngineSettings {
    /// How many tokens the KV pool holds.
    pub kv_slots: usize,
    /// The most tokens in one step. Longer prompts are computed in chunks.
    pub batch_tokens: usize,
    /// How many CPU cores it computes on. 0 means all of them.
    pub cores: usize,
}

impl EngineSettings {
    /// Settings whose KV pool takes `kv_cache_mb` megabytes for this decoder.
    pub fn within(decoder: &Decoder, kv_cache_mb: usize, batch_tokens: usize, cores: usize) -> Self {
        Self { kv_slots: decoder.config.kv_slots(kv_cache_mb, decoder.placement.kind), batch_tokens, cores }
    }
}
