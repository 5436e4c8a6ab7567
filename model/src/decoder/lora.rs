//! LoRA on every linear layer of the decoder, named as PEFT names it.

use std::fmt::Display;
use std::path::Path;

use forage_core::recipe::{ADAPTER_FILES, Lora};
use forage_core::seed::Seed;
use rand::Rng;
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use super::DecoderConfig;
use super::shapes::Projection;
use crate::Result;
use crate::hub::ModelFolder;
use crate::placement::Placement;
use crate::tensors::{NamedTensors, Source, Unit, from_bytes, to_bytes};

/// The trainable weights, always in f32.
pub struct Adapter {
    tensors: NamedTensors,
    pub(super) scale: f64,
    pub(super) config: DecoderConfig,
    placement: Placement,
}

/// One layer's adapter in the form that the forward pass uses: a [`LowRank`] per group of projections.
pub struct LayerLora(pub(super) [LowRank; 4]);

/// Adds `input · down · up` to a projection.
pub(super) struct LowRank {
    pub down: Tensor,
    pub up: Tensor,
    /// Of the blocks on the diagonal of `up`, one for each projection.
    pub widths: Vec<i64>,
}

pub(super) fn names(config: &DecoderConfig, layer: usize, projection: &Projection) -> [String; 2] {
    ["A", "B"].map(|half| {
        format!("base_model.model.{}.layers.{layer}.{}.lora_{half}.weight", config.modules, projection.name)
    })
}

impl Adapter {
    /// An adapter that changes nothing yet: A is uniform in ±1/√inputs, and B is zero.
    pub fn new(config: &DecoderConfig, placement: Placement, lora: &Lora, seed: Seed) -> Result<Self> {
        Self::build(config, placement, lora, |name, shape @ [rows, columns]| {
            if name.contains("lora_B") {
                return Ok(Tensor::zeros(shape, tch::kind::FLOAT_CPU));
            }
            let (mut rng, bound) = (seed.with(name).rng(), (columns as f32).sqrt().recip());
            let values: Vec<f32> = (0..rows * columns).map(|_| rng.random_range(-bound..bound)).collect();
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
                let shapes = [[rank, projection.inputs], [projection.outputs, rank]];
                for (name, shape) in names(config, layer, projection).into_iter().zip(shapes) {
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

    /// One for each layer.
    pub fn units(&self) -> impl Iterator<Item = Unit> {
        (0..self.config.layers).map(|layer| {
            let projections = self.config.projections();
            let names = projections.iter().flatten().flat_map(|projection| names(&self.config, layer, projection));
            Unit::of(names.map(|name| (name.clone(), self.tensors[&name].shallow_clone())))
        })
    }

    /// Fuses one layer's adapter. Gradients flow back to [`Self::tensors`].
    pub fn layer(&self, layer: usize) -> LayerLora {
        LayerLora(self.config.projections().map(|group| {
            let half = |half: usize| -> Vec<&Tensor> {
                group.iter().map(|projection| &self.tensors[&names(&self.config, layer, projection)[half]]).collect()
            };
            let down = Tensor::cat(&half(0), 0) * self.scale;
            let up = Tensor::block_diag(&half(1));
            let [down, up] = [down, up].map(|half| self.placement.put(&half.tr()).contiguous());
            LowRank { down, up, widths: group.iter().map(|projection| projection.outputs).collect() }
        }))
    }

    /// A copy of every layer, for passes that need no gradient.
    pub fn frozen(&self) -> Vec<LayerLora> {
        tch::no_grad(|| (0..self.config.layers).map(|layer| self.layer(layer)).collect())
    }
}

/// A PEFT adapter's rank and scale, and its weights as Forage publishes them.
pub fn read_peft(folder: &Path, config: &DecoderConfig) -> Result<(Lora, Vec<u8>)> {
    const SETTINGS: &str = ADAPTER_FILES[0];
    const WEIGHTS: &str = ADAPTER_FILES[1];
    let folder = ModelFolder::local(folder);
    let settings: Value = folder.json(SETTINGS)?;
    let is_set = |key: &&str| settings[key] == true || settings[key].as_object().is_some_and(|table| !table.is_empty());
    if let Some(key) = ["use_rslora", "use_dora", "rank_pattern", "alpha_pattern"].into_iter().find(is_set) {
        return Err(folder.error(SETTINGS, format!("{key} is not supported")));
    }
    let lora = settings["r"].as_u64().filter(|rank| (1..=1024).contains(rank)).zip(settings["lora_alpha"].as_f64());
    let (rank, alpha) = lora.ok_or_else(|| folder.error(SETTINGS, "it needs lora_alpha, and r from 1 to 1024"))?;
    let (lora, refuse) = (Lora { rank: rank as usize, alpha }, |cause: &dyn Display| folder.error(WEIGHTS, cause));
    let bytes = std::fs::read(folder.path.join(WEIGHTS)).map_err(|cause| refuse(&cause))?;
    let stored = from_bytes(&bytes).map_err(|cause| refuse(&cause))?;
    let adapter = Adapter::from_tensors(config, Placement::CPU, &lora, &stored).map_err(|cause| refuse(&cause))?;
    match stored.keys().find(|name| !adapter.tensors.contains_key(*name)) {
        Some(name) => Err(refuse(&format!("{name} is not part of an adapter for this model"))),
        None => Ok((lora, to_bytes(&adapter.tensors)?)),
    }
}

/// The adapter_config.json that PEFT needs beside an adapter's tensors.
pub fn peft_config(config: &DecoderConfig, lora: &Lora, base: &str, revision: Option<&str>) -> Value {
    let projections = config.projections();
    let modules: Vec<&str> = projections.iter().flatten().filter_map(|each| each.name.rsplit('.').next()).collect();
    // A multimodal model's vision tower has projections of the same names.
    let within_text = || json!(format!(r"{}\.layers\..*\.({})", config.modules, modules.join("|")));
    json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": if config.modules == "model" { json!(modules) } else { within_text() },
        "inference_mode": true,
    })
}
