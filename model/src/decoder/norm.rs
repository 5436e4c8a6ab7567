//! RMS norms, as each family stores them.

use tch::{Kind, Tensor};

use super::DecoderConfig;
use super::config::Family;
use crate::kernel::Input;
use crate::placement::Placement;
use crate::tensors::Source;
use crate::{Result, kernel};

/// Its weight, as it is stored.
pub(super) struct Norm(pub Tensor);

impl Norm {
    pub fn load(source: &dyn Source, name: &str, size: i64, placement: Placement) -> Result<Self> {
        Ok(Self(placement.put(&source.read(&format!("{name}.weight"), &[size])?)))
    }

    pub fn share(&self) -> Self {
        Self(self.0.shallow_clone())
    }

    /// The norm computes in this tensor's precision.
    fn scale(&self, config: &DecoderConfig) -> Tensor {
        // Gemma stores the difference from 1, which 16 bits could not hold once the 1 is added.
        if config.family == Family::Gemma3 { self.0.to_kind(Kind::Float) + 1 } else { self.0.shallow_clone() }
    }

    pub fn apply(&self, input: &Tensor, config: &DecoderConfig, fused: bool) -> Input {
        let (scale, epsilon) = (self.scale(config), config.norm_epsilon);
        if fused {
            return Input::remade(input, move |input| kernel::rms_norm(input, &scale, epsilon as f32));
        }
        Input::kept(input.to_kind(scale.kind()).rms_norm(scale.size(), Some(&scale), epsilon).to_kind(input.kind()))
    }

    /// Over the queries' heads and then the keys'. It also gives the queries the scale that attention does not.
    pub fn over_heads([queries, keys]: &[Self; 2], input: &Tensor, config: &DecoderConfig) -> Tensor {
        let queries = (queries.scale(config) * config.query_scale).expand([config.heads, -1], false);
        let scale = Tensor::cat(&[queries, keys.scale(config).expand([config.kv_heads, -1], false)], 0);
        let normed = input.to_kind(scale.kind()).rms_norm([config.head_dim], None::<Tensor>, config.norm_epsilon);
        (normed * scale).to_kind(input.kind())
    }
}
