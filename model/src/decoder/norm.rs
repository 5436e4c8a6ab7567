//! RMS norms, as each family stores them.

use tch::{Kind, Tensor};

use super::DecoderConfig;
use super::config::Family;
use crate::Result;
use crate::placement::Placement;
use crate::tensors::Shards;

/// It computes in its weight's precision.
pub(super) struct Norm {
    weight: Tensor,
    epsilon: f64,
}

impl Norm {
    pub fn load(shards: &Shards, name: &str, size: i64, config: &DecoderConfig, placement: Placement) -> Result<Self> {
        let stored = shards.read(&format!("{name}.weight"), &[size])?;
        // Gemma stores the difference from 1, which 16 bits could not hold once the 1 is added.
        let weight = if config.family == Family::Gemma3 {
            stored.to_kind(Kind::Float).to_device(placement.device) + 1
        } else {
            placement.put(&stored)
        };
        Ok(Self { weight, epsilon: config.norm_epsilon })
    }

    /// One norm over the queries' heads and then the keys'. It also gives the queries the scale that attention does not.
    pub fn over_heads(queries: &Self, keys: &Self, config: &DecoderConfig) -> Self {
        let queries = (&queries.weight * config.query_scale).expand([config.heads, -1], false);
        Self {
            weight: Tensor::cat(&[queries, keys.weight.expand([config.kv_heads, -1], false)], 0),
            epsilon: config.norm_epsilon,
        }
    }

    pub fn share(&self) -> Self {
        Self { weight: self.weight.shallow_clone(), epsilon: self.epsilon }
    }

    pub fn apply(&self, input: &Tensor) -> Tensor {
        let wide = input.to_kind(self.weight.kind());
        let output = match self.weight.size()[..] {
            [_, head_dim] => wide.rms_norm([head_dim], None::<Tensor>, self.epsilon) * &self.weight,
            ref whole => wide.rms_norm(whole, Some(&self.weight), self.epsilon),
        };
        output.to_kind(input.kind())
    }
}
