//! Compares a device's results with the CPU's in f32, on small models with random weights.

use std::net::TcpListener;
use std::sync::Arc;

use forage_common::failure::Failure;
use forage_core::recipe::{Algorithm, Dtype, GpuKernels, Recipe, Tuning};
use forage_core::seed::Seed;
use forage_core::trajectory::{Group, Transcript};
use forage_learner::Trainer;
use forage_model::decoder::Decoder;
use forage_model::engine::{Engine, Policy, Sampling};
use forage_model::hub::ModelFolder;
use forage_model::placement::{Placement, cuda_devices};
use forage_model::ranks::{RankConfig, Ranks, Rendezvous};
use forage_model::tensors::to_vec;
use forage_model::{gpu, shim, thread};
use serde::Serialize;
use serde_json::json;

use crate::roles::{engine_settings, fixed_length_request, pretrained_placement, scored_trajectory};
use crate::test_model::TestModel;

/// What differs between the small models.
#[derive(Clone, Copy)]
struct Shape {
    family: &'static str,
    head_size: usize,
}

/// The models that sample and train on the device.
const TRAINED_SHAPES: [Shape; 2] =
    [Shape { family: "qwen2", head_size: 64 }, Shape { family: "gemma3_text", head_size: 64 }];

/// The models whose kernels are checked: the trained ones, and one for each further head size that has kernels.
const KERNEL_SHAPES: [Shape; 4] = [
    TRAINED_SHAPES[0],
    TRAINED_SHAPES[1],
    Shape { family: "qwen3", head_size: 128 },
    Shape { family: "gemma3_text", head_size: 256 },
];

/// One way to train, whose gradient is checked.
struct Training {
    name: &'static str,
    tuning: Tuning,
    algorithm: Algorithm,
    offload: bool,
}

const TRAININGS: [Training; 2] = [
    Training { name: "LoRA", tuning: Tuning::Lora, algorithm: Algorithm::Grpo, offload: false },
    Training { name: "offloaded full PPO", tuning: Tuning::Full, algorithm: Algorithm::Ppo, offload: true },
];

const PROMPT_TOKENS: usize = 40;
/// The reward of each trajectory in the sampled group.
const REWARDS: [f64; 4] = [0.0, 1.0, 0.5, 0.2];
const LOOPBACK: &str = "127.0.0.1";

/// How far one result of the device is from what it should be.
#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub error: f64,
    pub tolerance: f64,
}

impl Check {
    /// An error that is NaN does not pass.
    pub fn passes(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// Runs every check on `device`, which is `cpu`, `cuda` or `cuda:N`.
pub async fn run(device: &str) -> Result<Vec<Check>, Failure> {
    let mut checks = Vec::new();
    for shape in KERNEL_SHAPES {
        checks.extend(check_kernels(shape, device).await?);
    }
    // The engine and the trainer would refuse to start with a wrong kernel, and their error would hide these results.
    if !checks.iter().all(Check::passes) {
        return Ok(checks);
    }
    for shape in TRAINED_SHAPES {
        for dtype in [Dtype::F32, Dtype::Bf16] {
            checks.extend(check_training(shape, recipe_on(device, dtype)).await?);
        }
    }
    Ok(checks)
}

fn small_model(shape: Shape) -> Result<TestModel, Failure> {
    TestModel::of_shape(json!({
        "model_type": shape.family,
        "vocab_size": 512,
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": shape.head_size,
        "query_pre_attn_scalar": shape.head_size,
        "sliding_window": 16,
        "sliding_window_pattern": 2,
        "max_position_embeddings": 256,
        "rms_norm_eps": 1e-6,
    }))
}

fn recipe_on(device: &str, dtype: Dtype) -> Recipe {
    let mut recipe = Recipe::default();
    recipe.model.device = device.to_owned();
    recipe.model.dtype = dtype;
    // Under `auto`, a broken kernel would be replaced by libtorch's operations, and the checks would pass.
    recipe.model.gpu_kernels = GpuKernels::On;
    recipe.actor.kv_cache_mb = 16;
    recipe
}

/// The same recipe in f32 on the CPU, with libtorch alone. Its results count as the right ones.
fn on_plain_cpu(recipe: &Recipe) -> Recipe {
    let mut plain = recipe.clone();
    plain.model.device = "cpu".into();
    plain.model.dtype = Dtype::F32;
    plain.model.cpu_kernel = false;
    plain
}

/// Compares each GPU kernel with its twin in libtorch, and a graph's replay with a plain run. A CPU has no such checks.
async fn check_kernels(shape: Shape, device: &str) -> Result<Vec<Check>, Failure> {
    let model = small_model(shape)?;
    let placement = Placement::of(&recipe_on(device, Dtype::Bf16).model)?;
    let decoder = Decoder::open(model.folder.clone(), placement).await?;
    let findings = thread::run("check", 1, move || gpu::check_kernels(&decoder)).await?;
    let to_check = |finding: gpu::Finding| Check {
        name: format!("{} with heads of {}: {}", shape.family, shape.head_size, finding.name),
        error: finding.error,
        tolerance: finding.tolerance,
    };
    Ok(findings.into_iter().map(to_check).collect())
}

/// Samples a group on the recipe's device, and checks its log-probabilities and the gradients that it gives.
async fn check_training(shape: Shape, mut recipe: Recipe) -> Result<Vec<Check>, Failure> {
    let dtype = recipe.model.dtype;
    let check = |what: &str, error: f64| Check {
        name: format!("{} in {dtype:?}: {what}", shape.family),
        error,
        tolerance: if dtype == Dtype::F32 { 1e-3 } else { 0.05 },
    };
    let model = small_model(shape)?;
    let batch = Batch { folder: model.folder.clone(), groups: Arc::new([sample_group(&model, &recipe).await?]) };
    let has_two_devices = recipe.model.device == "cpu" || cuda_devices().is_ok_and(|count| count > 1);

    let mut checks = Vec::new();
    for training in TRAININGS {
        recipe.train.tuning = training.tuning;
        recipe.train.algorithm = training.algorithm;
        recipe.learner.offload = training.offload;

        let expected = batch.gradient(on_plain_cpu(&recipe), None).await?;
        // Every way to train starts from the same policy, so the sampler is checked only once.
        if training.tuning == Tuning::Lora {
            checks.push(check("sampled log-probabilities", expected.logprob_gap_max));
        }
        let actual = batch.gradient(recipe.clone(), None).await?;
        checks.push(check(&format!("{} gradient", training.name), actual.relative_distance_to(&expected)));
        if has_two_devices {
            let actual = batch.gradient_on_two_ranks(&recipe).await?;
            let what = format!("{} gradient on two ranks", training.name);
            checks.push(check(&what, actual.relative_distance_to(&expected)));
        }
    }
    Ok(checks)
}

/// Trajectories of several lengths after one prompt, from the engine with its KV cache.
async fn sample_group(model: &TestModel, recipe: &Recipe) -> Result<Group, Failure> {
    let decoder = Decoder::open(model.folder.clone(), Placement::of(&recipe.model)?).await?;
    let settings = engine_settings(recipe, &decoder);
    let engine = Engine::start(decoder, settings)?;

    let prompt = model.random_tokens(&mut Seed::new(1).rng(), PROMPT_TOKENS);
    let mut requests = Vec::new();
    for index in 0..REWARDS.len() {
        let sampling = Sampling { temperature: 1.0, seed: Seed::new(index as u64), ..Sampling::greedy() };
        requests.push(fixed_length_request(prompt.clone(), Policy::PRETRAINED, sampling, 10 + 3 * index));
    }

    let mut group = Group::default();
    for (generation, reward) in engine.generate_together(requests).await.into_iter().zip(REWARDS) {
        let mut transcript = Transcript::new(&prompt);
        for draw in generation?.draws {
            transcript.push_policy(draw);
        }
        group.trajectories.push(scored_trajectory(transcript, reward));
    }
    Ok(group)
}

/// A model and the groups that were sampled from it.
#[derive(Clone)]
struct Batch {
    folder: ModelFolder,
    groups: Arc<[Group]>,
}

struct Gradient {
    /// The policy's gradient, followed by the critic's if there is one.
    values: Vec<f32>,
    /// The largest difference between the sampler's and the trainer's log-probability of a token.
    logprob_gap_max: f64,
}

impl Batch {
    /// The gradient of a trainer that works alone, or as one of several ranks.
    async fn gradient(&self, recipe: Recipe, rank: Option<RankConfig>) -> Result<Gradient, Failure> {
        let batch = self.clone();
        thread::run("check", 1, move || batch.gradient_on_this_thread(recipe, rank)).await
    }

    /// The gradient as the first of two ranks has it. On GPUs each rank has a device of its own.
    async fn gradient_on_two_ranks(&self, recipe: &Recipe) -> Result<Gradient, Failure> {
        let port = free_port().map_err(Failure::run)?;
        let on_rank = |rank| {
            let mut recipe = recipe.clone();
            if recipe.model.device != "cpu" {
                recipe.model.device = format!("cuda:{rank}");
            }
            self.gradient(recipe, Some(RankConfig { rank, size: 2, host: LOOPBACK.into(), port }))
        };
        let (first, _second) = tokio::try_join!(on_rank(0), on_rank(1))?;
        Ok(first)
    }

    fn gradient_on_this_thread(&self, recipe: Recipe, rank: Option<RankConfig>) -> Result<Gradient, Failure> {
        let ranks = match rank {
            Some(rank) => Rendezvous::enter(rank, exit_on_rank_failure).map_err(Failure::run)?.complete(),
            None => Ranks::ALONE,
        };
        let pretrained = Decoder::load(&self.folder, pretrained_placement(&recipe)?)?;
        let mut trainer = Trainer::among(ranks.clone(), recipe.into(), pretrained)?;
        let stats = trainer.gradient(1, &self.groups)?;

        let mut values = Vec::new();
        for trained in std::iter::once(trainer.policy()).chain(trainer.critic()) {
            for gradient in trained.gradients().values() {
                values.extend(to_vec(gradient)?);
            }
        }
        // This collective call is a barrier: neither rank may leave while the other still needs it.
        ranks.any(false);
        Ok(Gradient { values, logprob_gap_max: stats.logprob_gap_max })
    }
}

impl Gradient {
    /// The Euclidean distance, as a share of the expected gradient's norm.
    fn relative_distance_to(&self, expected: &Self) -> f64 {
        let differences = self.values.iter().zip(&expected.values).map(|(actual, expected)| actual - expected);
        norm(differences) / norm(expected.values.iter().copied())
    }
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

fn free_port() -> std::io::Result<u16> {
    Ok(TcpListener::bind((LOOPBACK, 0))?.local_addr()?.port())
}

fn exit_on_rank_failure(cause: &str) -> ! {
    tracing::error!("the ranks failed: {cause}");
    shim::exit(1)
}
