//! LoRA on every linear layer of the decoder, named as PEFT names it.

use forage_core::recipe::Lora;
use forage_core::seed::Seed;
use rand::Rng;
use tch::{Kind, Tensor};

use super::config::DecoderConfig;
use super::projections::{Linears, Projection};
use crate::Result;
use crate::placement::Placement;
use crate::tensors::{NamedTensors, Source, Unit};

/// The trainable weights, always in f32.
pub struct Adapter {
    tensors: NamedTensors,
    /// LoRA's alpha divided by its rank.
    scale: f64,
    pub(super) config: DecoderConfig,
    placement: Placement,
}

/// One layer's adapter, in the form that the forward pass uses.
pub struct LayerLora(pub(crate) Linears<LowRank>);

/// Adds `input · down · up` to a linear layer. The adapter's scale is part of `down`.
pub(crate) struct LowRank {
    /// The A matrices of the layer's projections, side by side. Shape: `[inputs, projections * rank]`.
    pub down: Tensor,
    /// Their B matrices, along the diagonal. Shape: `[projections * rank, outputs]`.
    pub up: Tensor,
    /// The outputs of each projection.
    pub widths: Vec<i64>,
}

/// What PEFT calls one projection's two matrices.
struct MatrixNames {
    a: String,
    b: String,
}

impl MatrixNames {
    fn of(config: &DecoderConfig, layer: usize, projection: &Projection) -> Self {
        let module = format!("base_model.model.{}.layers.{layer}.{}", config.modules, projection.name);
        Self { a: format!("{module}.lora_A.weight"), b: format!("{module}.lora_B.weight") }
    }
}

impl Adapter {
    /// An adapter that changes nothing yet: A is uniform in ±1/√inputs, and B is zero.
    pub fn new(config: &DecoderConfig, placement: Placement, lora: &Lora, seed: Seed) -> Result<Self> {
        Self::build(config, placement, lora, |name, shape| {
            if name.contains("lora_B") {
                return Ok(Tensor::zeros(shape, tch::kind::FLOAT_CPU));
            }
            let [rank, inputs] = shape;
            let bound = (inputs as f32).sqrt().recip();
            let mut rng = seed.with(name).rng();
            let values: Vec<f32> = (0..rank * inputs).map(|_| rng.random_range(-bound..bound)).collect();
            Ok(Tensor::from_slice(&values).view(shape))
        })
    }

    pub fn from_tensors(
        config: &DecoderConfig,
        placement: Placement,
        lora: &Lora,
        stored: &dyn Source,
    ) -> Result<Self> {
        Self::build(config, placement, lora, |name, shape| stored.read(name, &shape))
    }

    /// `make` gives the matrix with this name and shape.
    fn build(
        config: &DecoderConfig,
        placement: Placement,
        lora: &Lora,
        make: impl Fn(&str, [i64; 2]) -> Result<Tensor>,
    ) -> Result<Self> {
        let rank = lora.rank as i64;
        let mut tensors = NamedTensors::new();
        for layer in 0..config.layers {
            for projection in config.projections().iter().flatten() {
                let names = MatrixNames::of(config, layer, projection);
                for (name, shape) in [(names.a, [rank, projection.inputs]), (names.b, [projection.outputs, rank])] {
                    let tensor = make(&name, shape)?.to_kind(Kind::Float).to_device(placement.device);
                    tensors.insert(name, tensor.set_requires_grad(true));
                }
            }
        }
        Ok(Self { tensors, scale: lora.alpha / rank as f64, config: config.clone(), placement })
    }

    pub fn tensors(&self) -> &NamedTensors {
        &self.tensors
    }

    /// What the optimizer trains: a unit for each layer.
    pub fn units(&self) -> impl Iterator<Item = Unit> {
        (0..self.config.layers).map(|layer| {
            let mut tensors = Vec::new();
            for projection in self.config.projections().iter().flatten() {
                let MatrixNames { a, b } = MatrixNames::of(&self.config, layer, projection);
                for name in [a, b] {
                    let tensor = self.tensors[&name].shallow_clone();
                    tensors.push((name, tensor));
                }
            }
            Unit::of(tensors)
        })
    }

    /// Fuses one layer's adapter. Gradients flow back to [`Self::tensors`].
    pub fn layer(&self, layer: usize) -> LayerLora {
        LayerLora(self.config.projections().map(|fused| self.fuse(layer, &fused)))
    }

    fn fuse(&self, layer: usize, projections: &[Projection]) -> LowRank {
        let mut a_matrices = Vec::new();
        let mut b_matrices = Vec::new();
        for projection in projections {
            let names = MatrixNames::of(&self.config, layer, projection);
            a_matrices.push(&self.tensors[&names.a]);
            b_matrices.push(&self.tensors[&names.b]);
        }
        let down = Tensor::cat(&a_matrices, 0) * self.scale;
        let up = Tensor::block_diag(&b_matrices);
        LowRank {
            down: self.placement.put(&down.tr()).contiguous(),
            up: self.placement.put(&up.tr()).contiguous(),
            widths: projections.iter().map(|projection| projection.outputs).collect(),
        }
    }

    /// A copy of every layer, for passes that need no gradient.
    pub fn frozen(&self) -> Vec<LayerLora> {
        tch::no_grad(|| (0..self.config.layers).map(|layer| self.layer(layer)).collect())
    }

    /// What merging the adapter adds to one projection's weight.
    pub(super) fn weight_change(&self, layer: usize, projection: &Projection) -> Tensor {
        let names = MatrixNames::of(&self.config, layer, projection);
        self.tensors[&names.b].mm(&self.tensors[&names.a]) * self.scale
    }
}
