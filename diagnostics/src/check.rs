//! Holds a device's results to the CPU's in f32, on small models with random weights.

use std::net::TcpListener;
use std::sync::Arc;

use forage_common::failure::Failure;
use forage_core::recipe::{Algorithm, Dtype, Recipe, Tuning};
use forage_core::seed::Seed;
use forage_core::trajectory::{Group, Score, Trajectory, Transcript};
use forage_learner::Trainer;
use forage_model::decoder::Decoder;
use forage_model::engine::{Engine, Policy, Request, Sampling};
use forage_model::hub::ModelFolder;
use forage_model::placement::{Placement, cuda_devices};
use forage_model::ranks::{Ranks, Rendezvous, Seat};
use forage_model::tensors::to_vec;
use forage_model::{shim, thread};
use serde::Serialize;
use serde_json::json;

use crate::stage::Stage;

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub error: f64,
    pub tolerance: f64,
}

impl Check {
    pub fn passes(&self) -> bool {
        self.error <= self.tolerance
    }
}

pub async fn run(device: &str) -> Result<Vec<Check>, Failure> {
    let mut checks = Vec::new();
    for (family, dtype) in
        ["qwen2", "gemma3_text"].into_iter().flat_map(|family| [(family, Dtype::F32), (family, Dtype::Bf16)])
    {
        let stage = Stage::of_shape(json!({
            "model_type": family, "vocab_size": 512, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2,
            "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "query_pre_attn_scalar": 64,
            "sliding_window": 16, "sliding_window_pattern": 2, "max_position_embeddings": 256, "rms_norm_eps": 1e-6,
        }))?;
        let mut note = |what: &str, error| {
            let tolerance = if dtype == Dtype::F32 { 1e-3 } else { 0.05 };
            checks.push(Check { name: format!("{family} in {dtype:?}: {what}"), error, tolerance });
        };
        let mut recipe = Recipe::default();
        (recipe.model.device, recipe.model.dtype) = (device.to_owned(), dtype);
        let groups = Arc::new([sample(&stage, &recipe).await?]);
        let find = |recipe: &Recipe, seat| gradient(stage.folder.clone(), recipe.clone(), groups.clone(), seat);
        for (what, tuning, algorithm) in
            [("LoRA", Tuning::Lora, Algorithm::Grpo), ("offloaded full PPO", Tuning::Full, Algorithm::Ppo)]
        {
            (recipe.train.tuning, recipe.train.algorithm, recipe.learner.offload) =
                (tuning, algorithm, tuning == Tuning::Full);
            let mut plain = recipe.clone();
            (plain.model.device, plain.model.dtype, plain.model.cpu_kernel) = ("cpu".into(), Dtype::F32, false);
            let (gap, expected) = find(&plain, None).await?;
            if tuning == Tuning::Lora {
                note("sampled log-probabilities", gap);
            }
            note(&format!("{what} gradient"), distance(&find(&recipe, None).await?.1, &expected));
            if device == "cpu" || cuda_devices().is_ok_and(|count| count > 1) {
                let port =
                    TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).map_err(Failure::run)?.port();
                let [first, second] =
                    [0, 1].map(|rank| find(&recipe, Some(Seat { rank, size: 2, host: "127.0.0.1".into(), port })));
                note(
                    &format!("{what} gradient on two ranks"),
                    distance(&tokio::try_join!(first, second)?.0.1, &expected),
                );
            }
        }
    }
    Ok(checks)
}

/// A group with a shared prompt, from the engine with its KV cache.
async fn sample(stage: &Stage, recipe: &Recipe) -> Result<Group, Failure> {
    let engine =
        Engine::for_recipe(recipe, Decoder::open(stage.folder.clone(), Placement::of(&recipe.model)?).await?, 16)?;
    let prompt = stage.tokens(&mut Seed::new(1).rng(), 40);
    let request = |index: u64| Request {
        tokens: prompt.clone(),
        policy: Policy::PRETRAINED,
        sampling: Sampling { temperature: 1.0, seed: Seed::new(index), ..Sampling::greedy() },
        max_tokens: 10 + 3 * index as usize,
        stop: Box::new(|_| false),
    };
    let mut group = Group::default();
    for (generation, reward) in
        engine.generate_together((0..4).map(request).collect()).await.into_iter().zip([0.0, 1.0, 0.5, 0.2])
    {
        let mut transcript = Transcript::new(&prompt);
        generation?.draws.into_iter().for_each(|draw| transcript.push_policy(draw));
        group.trajectories.push(Trajectory {
            transcript,
            score: Some(Score { reward, ..Score::default() }),
            ..Trajectory::default()
        });
    }
    Ok(group)
}

fn give_up(cause: &str) -> ! {
    tracing::error!("the ranks failed: {cause}");
    shim::exit(1)
}

/// The gap to the sampler's log-probabilities, and the policy's gradient followed by any critic's.
async fn gradient(
    folder: ModelFolder,
    mut recipe: Recipe,
    groups: Arc<[Group; 1]>,
    seat: Option<Seat>,
) -> Result<(f64, Vec<f32>), Failure> {
    if let Some(seat) = seat.as_ref().filter(|_| recipe.model.device != "cpu") {
        recipe.model.device = format!("cuda:{}", seat.rank);
    }
    let work = move || {
        let joined = seat.map(|seat| Rendezvous::enter(seat, give_up).map(Rendezvous::complete));
        let ranks = joined.transpose().map_err(Failure::run)?.unwrap_or(Ranks::ALONE);
        let placement = if recipe.learner.offload {
            Placement::new("cpu", recipe.model.dtype)
        } else {
            Placement::of(&recipe.model)
        };
        let mut trainer = Trainer::among(ranks.clone(), recipe.into(), Decoder::load(&folder, placement?)?)?;
        let gap = trainer.gradient(1, &*groups)?.logprob_gap_max;
        let gradients =
            [trainer.policy()].into_iter().chain(trainer.critic()).flat_map(|each| each.gradients().into_values());
        let values = gradients.map(|each| to_vec(&each)).collect::<Result<Vec<_>, _>>()?.concat();
        // Neither rank may leave while the other still needs it.
        ranks.any(false);
        Ok((gap, values))
    };
    thread::run("check", 1, work).await
}

/// Relative to the expected vector's length.
fn distance(actual: &[f32], expected: &[f32]) -> f64 {
    let length =
        |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    length(&mut actual.iter().zip(expected).map(|(actual, expected)| actual - expected))
        / length(&mut expected.iter().copied())
}
