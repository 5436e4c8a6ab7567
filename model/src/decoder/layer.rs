//! One layer's frozen weights, and its forward pass.

use tch::Tensor;

use super::config::{Family, Projection};
use super::linear::Linear;
use super::norm::Norm;
use super::{DecoderConfig, LayerLora};
use crate::Result;
use crate::placement::Placement;
use crate::tensors::Shards;

pub(super) struct Layer {
    /// Before attention, and before the MLP.
    before: [Norm; 2],
    /// Gemma's, after each.
    after: Option<[Norm; 2]>,
    /// Qwen3's and Gemma's, over each head of the queries and the keys.
    heads: Option<Norm>,
    /// In the order of [`DecoderConfig::projections`].
    linears: [Linear; 4],
}

impl Layer {
    pub fn load(shards: &Shards, prefix: &str, config: &DecoderConfig, placement: Placement) -> Result<Self> {
        let pair = |names: [&str; 2], size| -> Result<[Norm; 2]> {
            let [first, second] =
                names.map(|name| Norm::load(shards, &format!("{prefix}.{name}"), size, config, placement));
            Ok([first?, second?])
        };
        let is_gemma = config.family == Family::Gemma3;
        let before = pair(
            ["input_layernorm", if is_gemma { "pre_feedforward_layernorm" } else { "post_attention_layernorm" }],
            config.hidden,
        )?;
        let after = is_gemma
            .then(|| pair(["post_attention_layernorm", "post_feedforward_layernorm"], config.hidden))
            .transpose()?;
        let heads = (is_gemma || config.family == Family::Qwen3)
            .then(|| pair(["self_attn.q_norm", "self_attn.k_norm"], config.head_dim))
            .transpose()?;
        let [qkv, out, gate_up, down] = config.projections().map(|group| fuse(shards, prefix, &group, placement));
        Ok(Self {
            before,
            after,
            heads: heads.map(|[queries, keys]| Norm::over_heads(&queries, &keys, config)),
            linears: [qkv?, out?, gate_up?, down?],
        })
    }

    pub fn share(&self) -> Self {
        let share = |pair: &[Norm; 2]| pair.each_ref().map(Norm::share);
        Self {
            before: share(&self.before),
            after: self.after.as_ref().map(share),
            heads: self.heads.as_ref().map(Norm::share),
            linears: self.linears.each_ref().map(Linear::share),
        }
    }

    /// `attend` takes the queries' and keys' heads together, not yet rotated, and the values.
    pub fn forward(
        &self,
        config: &DecoderConfig,
        hidden: &Tensor,
        lora: Option<&LayerLora>,
        attend: impl FnOnce(&Tensor, &Tensor) -> Tensor,
    ) -> Tensor {
        let DecoderConfig { heads, kv_heads, head_dim, .. } = *config;
        let project =
            |which: usize, input: &Tensor| self.linears[which].forward(input, lora.map(|lora| &lora.0[which]));
        let after = |which: usize, output| normed(self.after.as_ref().map(|norms| &norms[which]), output);

        let qkv = project(0, &self.before[0].apply(hidden)).view([-1, heads + 2 * kv_heads, head_dim]);
        let (rotating, value) = split(&qkv, heads + kv_heads);
        let attended = attend(&normed(self.heads.as_ref(), rotating), &value);
        let hidden = after(0, project(1, &attended.flatten(1, 2))).g_add_(hidden);

        let (gate, up) = split(&project(2, &self.before[1].apply(&hidden)), config.intermediate);
        let gate = if config.family == Family::Gemma3 { gate.gelu("tanh") } else { gate.silu() };
        after(1, project(3, &(gate * up))).g_add_(&hidden)
    }
}

fn normed(norm: Option<&Norm>, input: Tensor) -> Tensor {
    norm.map(|norm| norm.apply(&input)).unwrap_or(input)
}

/// The first `first` entries of axis 1, and the rest. One split has a cheaper backward than two slices.
pub(super) fn split(tensor: &Tensor, first: i64) -> (Tensor, Tensor) {
    let mut parts = tensor.split_with_sizes([first, tensor.size()[1] - first], 1);
    let rest = parts.remove(1);
    (parts.remove(0), rest)
}

fn fuse(shards: &Shards, prefix: &str, group: &[Projection], placement: Placement) -> Result<Linear> {
    let name = |projection: &Projection, part: &str| format!("{prefix}.{}.{part}", projection.name);
    let weights = group.iter().map(|each| shards.read(&name(each, "weight"), &[each.outputs, each.inputs]));
    let weight = Tensor::f_cat(&weights.collect::<Result<Vec<_>>>()?, 0)?;
    let mut bias = None;
    if group.iter().any(|each| shards.has(&name(each, "bias"))) {
        let biases = group.iter().map(|each| shards.read(&name(each, "bias"), &[each.outputs]));
        bias = Some(Tensor::f_cat(&biases.collect::<Result<Vec<_>>>()?, 0)?);
    }
    Ok(Linear::new(&weight, bias, placement))
}
