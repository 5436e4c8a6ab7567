//! The engine's keys and values, allocated once. Each token that is cached has one slot in every layer.

use tch::Tensor;

use super::config::DecoderConfig;
use crate::Result;
use crate::placement::Placement;

pub struct KvPool {
    pub(crate) layers: Vec<LayerKv>,
}

/// Both have the shape `[slots, kv_heads, head_dim]`. A slot holds junk until it is written.
pub(crate) struct LayerKv {
    pub keys: Tensor,
    pub values: Tensor,
}

impl KvPool {
    pub(crate) fn new(config: &DecoderConfig, placement: Placement, slots: usize) -> Result<Self> {
        let shape = [slots as i64, config.kv_heads, config.head_dim];
        let allocate = || Tensor::f_empty(shape, (placement.kind, placement.device));
        let mut layers = Vec::new();
        for _ in 0..config.layers {
            layers.push(LayerKv { keys: allocate()?, values: allocate()? });
        }
        Ok(Self { layers })
    }
}
