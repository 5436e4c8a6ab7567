//! How many bytes each role needs at its peak, from the models' configs alone.

use forage_core::advantage::Baseline;
use forage_core::recipe::{Algorithm, Answerer, Dtype, Judge, Prefetch, Recipe};
use forage_model::decoder::DecoderConfig;
use forage_model::placement::{Placement, kind_of};

const MB: f64 = (1 << 20) as f64;
/// libtorch, the tokenizer and the services.
const PROCESS: f64 = 400.0 * MB;
/// CUDA's context, cuBLAS's workspace and NCCL's buffers. This one is assumed, not measured.
const CUDA_OVERHEAD: f64 = 2048.0 * MB;
/// A BERT of the base size, and a batch's activations.
const ENCODER: f64 = 900.0 * MB;
/// Master weights, two moments and the gradient, in f32.
const TRAINING_STATE: f64 = 16.0;
/// Copies of the f32 logits that are alive at once.
const SAMPLER_COPIES: f64 = 3.0;
const HEAD_COPIES: f64 = 5.0;

#[derive(Clone, Copy, Default)]
pub struct Need {
    /// 0 for a role on the CPU.
    pub gpu: f64,
    pub host: f64,
    /// Working files under TMPDIR.
    pub disk: f64,
}

impl Need {
    fn on(device: &str, computing: f64, host: f64, disk: f64) -> Self {
        match device {
            "cpu" => Self { gpu: 0.0, host: PROCESS + computing + host, disk },
            _ => Self { gpu: CUDA_OVERHEAD + computing, host: PROCESS + CUDA_OVERHEAD + host, disk },
        }
    }

    pub fn encoder(device: &str) -> Self {
        Self::on(device, ENCODER, 0.0, 0.0)
    }
}

/// A model at a precision, on a kind of device.
struct Sizes<'a> {
    config: &'a DecoderConfig,
    /// Bytes per value.
    width: f64,
    parameters: f64,
    /// The values of the embedding.
    table: f64,
    is_packed: bool,
}

impl<'a> Sizes<'a> {
    fn new(config: &'a DecoderConfig, device: &str, dtype: Dtype, kernel: bool) -> Self {
        let is_packed =
            device == "cpu" && Placement::new(device, dtype).is_ok_and(|cpu| cpu.with_cpu_kernel(kernel).uses_kernel());
        let (width, table) = (kind_of(dtype).elt_size_in_bytes() as f64, (config.vocabulary * config.hidden) as f64);
        Self { config, width, parameters: config.parameters() as f64, table, is_packed }
    }

    fn plain(&self) -> f64 {
        self.width * self.parameters
    }

    /// The matrices, in the CPU kernel's 16 bits.
    fn packed(&self) -> f64 {
        if self.is_packed {
            2.0 * (self.parameters - if self.config.tied_head { 0.0 } else { self.table })
        } else {
            0.0
        }
    }

    fn frozen(&self) -> f64 {
        if self.is_packed { self.packed() + self.width * self.table } else { self.plain() }
    }

    fn layer_activations(&self, tokens: f64) -> f64 {
        tokens * self.config.activations_per_token(self.is_packed) as f64 * self.width
    }

    fn logits(&self, rows: f64) -> f64 {
        rows * self.config.vocabulary as f64 * 4.0
    }

    /// The pool, one step, and attention's gathered copy of one layer's keys and values.
    fn engine(&self, kv_cache_mb: usize, batch_tokens: usize, sequences: usize) -> f64 {
        let pool = kv_cache_mb as f64 * MB;
        let step = self.layer_activations(batch_tokens as f64)
            + SAMPLER_COPIES * self.logits(sequences.min(batch_tokens) as f64);
        pool + step + 2.0 * pool / self.config.layers as f64
    }
}

pub struct Policy<'a> {
    recipe: &'a Recipe,
    sizes: Sizes<'a>,
}

impl<'a> Policy<'a> {
    pub fn new(recipe: &'a Recipe, config: &'a DecoderConfig) -> Self {
        let model = &recipe.model;
        Self { recipe, sizes: Sizes::new(config, &model.device, model.dtype, model.cpu_kernel) }
    }

    /// In f32 as it is stored, and as the forward pass holds it.
    fn adapter(&self) -> [f64; 2] {
        let [stored, fused] = self.sizes.config.adapter_parameters(self.recipe.lora.rank);
        [stored as f64 * 4.0, fused as f64 * self.sizes.width]
    }

    pub fn actor(&self) -> Need {
        let (Recipe { actor, train, rollout, model, .. }, sizes) = (self.recipe, &self.sizes);
        let sequences =
            actor.concurrent_tasks.min(train.groups_per_step * (train.max_lag as usize + 1)) * rollout.group_size;
        let base = sizes.frozen() + sizes.engine(actor.kv_cache_mb, actor.batch_tokens, sequences);
        let asks_reference = train.baseline != Baseline::None && train.non_personalized == Answerer::Reference;
        let held = 1.0 + f64::from(asks_reference && self.recipe.warm_start.steps > 0);
        if self.recipe.tunes_fully() {
            return Need::on(
                &model.device,
                base + held * sizes.plain(),
                2.0 * sizes.width * sizes.table,
                2.0 * sizes.plain(),
            );
        }
        Need::on(&model.device, base + held * self.adapter()[1], self.adapter()[0], 0.0)
    }

    fn activations(&self, ranks: f64) -> f64 {
        let (Recipe { rollout, train, learner, .. }, sizes) = (self.recipe, &self.sizes);
        let turn = rollout.turn_tokens + rollout.thought_tokens;
        let episode = (rollout.max_searches + 1) * turn + rollout.max_searches * rollout.observation_tokens;
        let prompt =
            rollout.prompt_tokens + if rollout.prefetch == Prefetch::None { 0 } else { rollout.observation_tokens };
        let step = train.groups_per_step * (prompt + rollout.group_size * episode);
        let tokens = (step as f64 / ranks).min(learner.micro_batch_tokens as f64).max((prompt + episode) as f64);
        let (layer, layers) = (sizes.layer_activations(tokens), sizes.config.layers as f64);
        let kept = (learner.activations_mb as f64 * MB).min(layers * layer);
        let inputs = layers * tokens * sizes.config.hidden as f64 * sizes.width;
        kept + inputs + (2.0 * layer).max(HEAD_COPIES * sizes.logits(learner.head_chunk_tokens as f64))
    }

    /// Of the first rank, which also publishes.
    pub fn learner(&self, ranks: usize) -> Need {
        let (recipe, sizes, ranks) = (self.recipe, &self.sizes, ranks as f64);
        let (models, device) = (1.0 + f64::from(recipe.train.algorithm == Algorithm::Ppo), &recipe.model.device);
        if !recipe.tunes_fully() {
            let adapter = self.adapter()[0];
            let trained = adapter * (models * (1.0 + TRAINING_STATE / 4.0 / ranks) + 1.0);
            // The kernel keeps a transposed copy for going back. A checkpoint is copied twice on its way out.
            let computing = sizes.frozen() + sizes.packed() + trained + self.activations(ranks);
            return Need::on(device, computing, 2.0 * 3.0 * models * adapter, 0.0);
        }
        let trained = sizes.plain() + TRAINING_STATE * sizes.parameters / ranks;
        let frozen = sizes.frozen() + if recipe.warm_start.steps > 0 { sizes.plain() } else { 0.0 };
        // The head's and the embedding's gradients are whole until they are reduced.
        let unreduced = if ranks > 1.0 { 4.0 * if sizes.config.tied_head { 1.0 } else { 2.0 } } else { 0.0 };
        let working = self.activations(ranks) + sizes.table * (2.0 * sizes.width + unreduced + 4.0 / ranks);
        let (all, staging) = (models * trained + frozen, 2.0 * 4.0 * sizes.table);
        let disk = sizes.plain() + 12.0 * models * sizes.parameters;
        match recipe.learner.offload && device != "cpu" {
            true => Need::on(device, trained + working, all + staging, disk),
            false => Need::on(device, all + working, staging, disk),
        }
    }

    /// The actor and the learner in one process, as under `forage train`. They share the pretrained model.
    pub fn embedded(&self) -> Need {
        let (actor, learner) = (self.actor(), self.learner(1));
        let shared = if self.recipe.learner.offload && actor.gpu > 0.0 { 0.0 } else { self.sizes.frozen() };
        let twice = Need::on(&self.recipe.model.device, shared, 0.0, 0.0);
        Need {
            gpu: actor.gpu + learner.gpu - twice.gpu,
            host: actor.host + learner.host - twice.host,
            disk: actor.disk + learner.disk,
        }
    }
}

pub fn judge(recipe: &Recipe, judge: &Judge, config: &DecoderConfig) -> Need {
    let (sizes, batch_tokens) =
        (Sizes::new(config, &judge.device, judge.dtype, recipe.model.cpu_kernel), recipe.actor.batch_tokens);
    // Each verdict's own tokens are a few dozen at the least.
    let computing = sizes.frozen() + sizes.engine(judge.kv_cache_mb, batch_tokens, batch_tokens / 16);
    Need::on(&judge.device, computing, 2.0 * sizes.width * sizes.table, 0.0)
}
