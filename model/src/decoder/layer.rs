//! One layer's weights, and its forward pass.

use tch::Tensor;

use super::config::Family;
use super::linear::Linear;
use super::norm::Norm;
use super::shapes::Projection;
use super::{DecoderConfig, LayerLora};
use crate::kernel::Input;
use crate::placement::Placement;
use crate::tensors::Source;
use crate::{Result, kernel};

/// The pairs of [`DecoderConfig::norms`].
const BEFORE: usize = 0;
const AFTER: usize = 1;
const OVER_HEADS: usize = 2;

pub(super) struct Layer {
    norms: [Option<[Norm; 2]>; 3],
    /// In the order of [`DecoderConfig::projections`].
    linears: [Linear; 4],
}

impl Layer {
    pub fn load(source: &dyn Source, prefix: &str, config: &DecoderConfig, placement: Placement) -> Result<Self> {
        let pair = |(names, size): ([&str; 2], i64)| -> Result<[Norm; 2]> {
            let [first, second] = names.map(|name| Norm::load(source, &format!("{prefix}.{name}"), size, placement));
            Ok([first?, second?])
        };
        let [before, after, heads] = config.norms().map(|names| names.map(pair).transpose());
        let groups = config.projections();
        let [qkv, out, gate_up, down] =
            std::array::from_fn(|index| fuse(source, prefix, &groups[index], config.biases[index], placement));
        Ok(Self { norms: [before?, after?, heads?], linears: [qkv?, out?, gate_up?, down?] })
    }

    pub fn share(&self) -> Self {
        Self {
            norms: self.norms.each_ref().map(|pair| pair.as_ref().map(|pair| pair.each_ref().map(Norm::share))),
            linears: self.linears.each_ref().map(Linear::share),
        }
    }

    /// In the order of [`DecoderConfig::unit_shapes`].
    pub fn leaves(&self) -> Vec<Tensor> {
        let norms = self.norms.iter().flatten().flatten().map(|norm| norm.0.shallow_clone());
        norms.chain(self.linears.iter().flat_map(Linear::leaves)).collect()
    }

    fn project(&self, which: usize, input: Input, lora: Option<&LayerLora>) -> Tensor {
        self.linears[which].forward(input, lora.map(|lora| &lora.0[which]))
    }

    fn normed(&self, [pair, which]: [usize; 2], input: &Tensor, config: &DecoderConfig, fused: bool) -> Input {
        match &self.norms[pair] {
            Some(pair) => pair[which].apply(input, config, fused),
            None => Input::kept(input.shallow_clone()),
        }
    }

    /// The half in which tokens see each other. `attend` takes the queries' and keys' heads together, not yet rotated,
    /// and the values. `fused` uses the CPU's kernels.
    pub fn attend(
        &self,
        config: &DecoderConfig,
        fused: bool,
        hidden: &Tensor,
        lora: Option<&LayerLora>,
        attend: impl FnOnce(&Tensor, &Tensor) -> Tensor,
    ) -> Tensor {
        let DecoderConfig { heads, kv_heads, head_dim, .. } = *config;
        let qkv = self.project(0, self.normed([BEFORE, 0], hidden, config, fused), lora);
        let (rotating, value) = split(&qkv.view([-1, heads + 2 * kv_heads, head_dim]), heads + kv_heads);
        let normed = self.norms[OVER_HEADS].as_ref().map(|pair| Norm::over_heads(pair, &rotating, config));
        attend(&normed.unwrap_or(rotating), &value).flatten(1, 2)
    }

    /// The half that takes each token by itself.
    pub fn finish(
        &self,
        config: &DecoderConfig,
        fused: bool,
        hidden: &Tensor,
        attended: &Tensor,
        lora: Option<&LayerLora>,
    ) -> Tensor {
        let normed = |place, input: &Tensor| self.normed(place, input, config, fused);
        let hidden =
            normed([AFTER, 0], &self.project(1, Input::kept(attended.shallow_clone()), lora)).values.g_add_(hidden);
        let both = self.project(2, normed([BEFORE, 1], &hidden), lora);
        let gated = match config.family {
            Family::Llama | Family::Qwen3 if fused => Input::remade(&both, kernel::gated_silu),
            family => {
                let (gate, up) = split(&both, config.intermediate);
                Input::kept((if family == Family::Gemma3 { gate.gelu("tanh") } else { gate.silu() }) * up)
            }
        };
        normed([AFTER, 1], &self.project(3, gated, lora)).values.g_add_(&hidden)
    }
}

/// The first `first` entries of axis 1, and the rest. One split has a cheaper backward than two slices.
pub(super) fn split(tensor: &Tensor, first: i64) -> (Tensor, Tensor) {
    let mut parts = tensor.split_with_sizes([first, tensor.size()[1] - first], 1);
    let rest = parts.remove(1);
    (parts.remove(0), rest)
}

fn fuse(
    source: &dyn Source,
    prefix: &str,
    group: &[Projection],
    has_bias: bool,
    placement: Placement,
) -> Result<Linear> {
    let join = |part: &str, axes: usize| -> Result<Tensor> {
        let read = |each: &Projection| {
            source.read(&format!("{prefix}.{}.{part}", each.name), &[each.outputs, each.inputs][..axes])
        };
        Ok(Tensor::f_cat(&group.iter().map(read).collect::<Result<Vec<_>>>()?, 0)?)
    };
    Ok(Linear::new(&join("weight", 2)?, has_bias.then(|| join("bias", 1)).transpose()?, placement))
}
