//! One layer's weights.

use tch::Tensor;

use super::config::DecoderConfig;
use super::linear::Linear;
use super::projections::Linears;
use crate::Result;
use crate::ops::{HeadNorms, NormWeights};
use crate::placement::Placement;
use crate::tensors::Source;

/// A layer has two blocks, each of which adds its result to `hidden`. Only some families have the steps in brackets.
///
/// ```text
/// hidden → attention_norm → qkv → [head_norms] → RoPE → attention → attention_output → [attention_output_norm] → add
/// hidden → mlp_norm → gate_up → activation(gate) · up → down → [mlp_output_norm] → add
/// ```
pub(crate) struct Layer {
    pub attention_norm: NormWeights,
    pub mlp_norm: NormWeights,
    /// This and `mlp_output_norm` are Gemma 3's.
    pub attention_output_norm: Option<NormWeights>,
    pub mlp_output_norm: Option<NormWeights>,
    /// These are Qwen3's and Gemma 3's.
    pub head_norms: Option<HeadNorms>,
    pub linears: Linears<Linear>,
}

/// `name` is the norm's module, such as `model.norm`.
pub(super) fn load_norm(
    source: &dyn Source,
    name: &str,
    width: i64,
    config: &DecoderConfig,
    placement: Placement,
) -> Result<NormWeights> {
    let weight = source.read(&format!("{name}.weight"), &[width])?;
    Ok(NormWeights { weight: placement.put(&weight), offset: config.norm_offset(), epsilon: config.norm_epsilon })
}

impl Layer {
    /// `prefix` starts the names of its tensors, as `model.layers.0` does.
    pub(super) fn load(
        source: &dyn Source,
        prefix: &str,
        config: &DecoderConfig,
        placement: Placement,
    ) -> Result<Self> {
        let norm = |name: &str, width| load_norm(source, &format!("{prefix}.{name}"), width, config, placement);
        let names = config.norm_names();
        let attention_norm = norm(names.before_attention, config.hidden)?;
        let mlp_norm = norm(names.before_mlp, config.hidden)?;
        let attention_output_norm = names.after_attention.map(|name| norm(name, config.hidden)).transpose()?;
        let mlp_output_norm = names.after_mlp.map(|name| norm(name, config.hidden)).transpose()?;
        let head_norms = match (names.query_heads, names.key_heads) {
            (Some(query), Some(key)) => Some(HeadNorms {
                query: norm(query, config.head_dim)?,
                key: norm(key, config.head_dim)?,
                query_scale: config.query_scale,
            }),
            _ => None,
        };
        let linears = config.projections().try_map(|fused| Linear::load(source, prefix, &fused, placement))?;
        Ok(Self { attention_norm, mlp_norm, attention_output_norm, mlp_output_norm, head_norms, linears })
    }

    /// The same weights, for another thread.
    pub(super) fn share(&self) -> Self {
        Self {
            attention_norm: self.attention_norm.share(),
            mlp_norm: self.mlp_norm.share(),
            attention_output_norm: self.attention_output_norm.as_ref().map(NormWeights::share),
            mlp_output_norm: self.mlp_output_norm.as_ref().map(NormWeights::share),
            head_norms: self.head_norms.as_ref().map(HeadNorms::share),
            linears: self.linears.as_ref().map(Linear::share),
        }
    }

    /// Its tensors, in the order of [`DecoderConfig::unit_shapes`].
    pub(super) fn leaves(&self) -> Vec<Tensor> {
        let mut norms = vec![&self.attention_norm, &self.mlp_norm];
        norms.extend(&self.attention_output_norm);
        norms.extend(&self.mlp_output_norm);
        if let Some(head_norms) = &self.head_norms {
            norms.extend([&head_norms.query, &head_norms.key]);
        }
        let mut leaves: Vec<Tensor> = norms.iter().map(|norm| norm.weight.shallow_clone()).collect();
        leaves.extend(self.linears.iter().flat_map(Linear::leaves));
        leaves
    }
}
