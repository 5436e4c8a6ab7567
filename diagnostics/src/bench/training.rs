//! The `shared-prompt`, `search` and `ppo` workloads: whole training steps through the real services.
//!
//! Every text has a fixed length, and the rewards are random.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_common::progress::Progress;
use forage_core::metrics::mean;
use forage_core::recipe::{Algorithm, Recipe};
use forage_core::seed::Seed;
use forage_model::engine::Load;
use forage_proto::v1::reward_service_server::{RewardService, RewardServiceServer};
use forage_proto::v1::{ComputeRewardsRequest, ComputeRewardsResponse, RewardValue};
use forage_results::StepLine;
use forage_roles::{embedded, intake};
use forage_rpc::server::Server;
use rand::seq::SliceRandom;
use serde_json::{Value, json};
use tonic::{Request, Response, Status};

use super::measuring::{EngineWork, median};
use super::subject::Subject;
use crate::memory;
use crate::test_model::word;

/// With the closing tag before it and the opening tag after it, an observation takes 192 tokens.
const OBSERVATION_TOKENS: usize = 190;
/// Intake wants room for the longest episode that it reckons with, which is a little longer than these are.
const SPARE_KV_TOKENS: usize = 256;
const QUESTIONS_FILE: &str = "questions.jsonl";
const CORPUS_FILE: &str = "corpus.jsonl";
const PROMPT_FILE: &str = "prompt.jinja";

/// What one training step consists of.
#[derive(Clone, Copy)]
pub struct StepShape {
    algorithm: Algorithm,
    groups: usize,
    group_size: usize,
    prompt_tokens: u32,
    searches: usize,
    turn_tokens: usize,
}

pub const SHARED_PROMPT: StepShape = StepShape {
    algorithm: Algorithm::Grpo,
    groups: 2,
    group_size: 5,
    prompt_tokens: 512,
    searches: 0,
    turn_tokens: 64,
};
pub const SEARCH: StepShape = StepShape { prompt_tokens: 256, searches: 2, turn_tokens: 32, ..SHARED_PROMPT };
pub const PPO: StepShape = StepShape { algorithm: Algorithm::Ppo, groups: 10, group_size: 1, ..SEARCH };

pub async fn measure(
    subject: &Subject<'_>,
    shape: StepShape,
    folder: &Path,
    progress: &Progress,
) -> Result<Value, Failure> {
    let rewards = RandomRewards { delay: Duration::from_millis(subject.arguments.judge_delay), loads: Arc::default() };
    let reward_server = Server::on_loopback(RewardServiceServer::new(rewards.clone())).await?;
    let recipe = recipe(subject, shape, folder, &format!("http://{}", reward_server.address))?;
    write_inputs(subject, &recipe, folder)?;

    let load_at_start = Load::now();
    let prepared = intake::for_this_machine(recipe.clone(), progress).await?;
    let history = embedded::run(prepared, &folder.join("run"), progress).await?;

    let warm_up = subject.arguments.warm_up as usize;
    if history.steps.len() <= warm_up {
        return Err(Failure::input("train.steps leaves no step after the warm-up"));
    }
    let load_after_warm_up = rewards.load_after(warm_up * recipe.train.groups_per_step).unwrap_or(load_at_start);
    report(subject, &recipe, &history.steps[warm_up..], EngineWork::since(load_after_warm_up)).await
}

/// The figures of one step, given the timed steps and what the engine did in all of them.
async fn report(
    subject: &Subject<'_>,
    recipe: &Recipe,
    steps: &[StepLine],
    engine: EngineWork,
) -> Result<Value, Failure> {
    let mean_of = |value: fn(&StepLine) -> f64| mean(steps.iter().map(value)).unwrap_or_default();
    let step_count = steps.len() as f64;
    let tokens = TokensPerStep {
        engine_computed: engine.computed_tokens as f64 / step_count,
        engine_drawn: engine.drawn_tokens as f64 / step_count,
        learner_computed: mean_of(|step| step.stats.computed_tokens as f64),
        learner_trained: mean_of(|step| step.stats.trained_tokens as f64),
    };
    let seconds_of_each_step: Vec<f64> = steps.iter().map(|step| step.seconds).collect();
    let seconds = median(seconds_of_each_step.iter().copied());
    let mut figures = json!({
        "seconds_per_step": seconds,
        "mean_seconds_per_step": mean_of(|step| step.seconds),
        "seconds_of_each_step": seconds_of_each_step,
        "prefill_seconds": engine.prefill_seconds / step_count,
        "decode_seconds": engine.decode_seconds / step_count,
        "reference_seconds": mean_of(|step| step.stats.forward_seconds),
        "update_seconds": mean_of(|step| step.stats.learner_seconds - step.stats.forward_seconds),
        "publish_seconds": mean_of(|step| step.stats.publish_seconds),
        "generation_tokens": tokens.engine_computed,
        "reference_tokens": if recipe.train.kl > 0.0 { tokens.learner_computed } else { 0.0 },
        "update_tokens": tokens.learner_computed,
        "trained_tokens": tokens.learner_trained,
        "logprob_gap_max": steps.iter().map(|step| step.stats.logprob_gap_max).fold(0.0, f64::max),
        "weights_bytes": mean_of(|step| step.stats.weights_bytes as f64),
        "sync_bytes": mean_of(|step| step.stats.sync_bytes as f64),
        "estimated_memory_mb": (memory::embedded(recipe, &subject.model.config).host / 1e6) as u64,
    });
    subject.compare_with_peak(recipe, tokens.flops(subject, recipe) / seconds, &mut figures).await?;
    Ok(figures)
}

/// Computed tokens go through the layers. Drawn and trained tokens go through the head as well.
struct TokensPerStep {
    engine_computed: f64,
    engine_drawn: f64,
    learner_computed: f64,
    learner_trained: f64,
}

impl TokensPerStep {
    fn flops(&self, subject: &Subject, recipe: &Recipe) -> f64 {
        // Beside the forward pass, the inputs' gradient costs one pass, and under full fine-tuning the weights'
        // another.
        let training_passes = if recipe.tunes_fully() { 3.0 } else { 2.0 };
        let reference_passes = if recipe.train.kl > 0.0 { 1.0 } else { 0.0 };
        let policy_passes = training_passes + reference_passes;
        // The critic gives its values in one pass before it is trained. It does not use the head.
        let critic_passes = if recipe.train.algorithm == Algorithm::Ppo { training_passes + 1.0 } else { 0.0 };

        let layer_tokens = self.engine_computed + (policy_passes + critic_passes) * self.learner_computed;
        let head_tokens = self.engine_drawn + policy_passes * self.learner_trained;
        subject.flops(layer_tokens, head_tokens)
    }
}

fn recipe(subject: &Subject, shape: StepShape, folder: &Path, reward_url: &str) -> Result<Recipe, Failure> {
    let mut recipe = subject.recipe(json!({
        "data": {"train": folder.join(QUESTIONS_FILE)},
        "retrieval": {"corpus": folder.join(CORPUS_FILE), "top_k": 1},
        "prompts": {"search": folder.join(PROMPT_FILE), "direct": folder.join(PROMPT_FILE)},
        "rewards": [{"kind": "remote", "name": "random", "url": reward_url}],
        "rollout": {
            "guided": true,
            "group_size": shape.group_size,
            "min_searches": shape.searches,
            "max_searches": shape.searches,
            // The first opening tag is the prompt's last token.
            "prompt_tokens": subject.prompt_tokens(shape.prompt_tokens) - 1,
            "query_tokens": shape.turn_tokens,
            "turn_tokens": shape.turn_tokens,
            "observation_tokens": OBSERVATION_TOKENS,
        },
        "train": {"algorithm": shape.algorithm, "groups_per_step": shape.groups, "steps": subject.all_steps()},
        "learner": {"checkpoint_every": 1_000_000, "activations_mb": 3072},
    }))?;

    let Recipe { rollout, train, .. } = &recipe;
    let turn_with_tags = rollout.turn_tokens + 2;
    let episode_tokens =
        (rollout.max_searches + 1) * turn_with_tags + rollout.max_searches * rollout.observation_tokens;
    let group_tokens = rollout.prompt_tokens + rollout.group_size * episode_tokens;
    let groups_in_flight = train.groups_per_step * (train.max_lag as usize + 1);
    let kv_cache_mb = subject.kv_cache_mb(&recipe, groups_in_flight * group_tokens + SPARE_KV_TOKENS);
    subject.set_default("actor.kv_cache_mb", &mut recipe.actor.kv_cache_mb, kv_cache_mb);
    subject.set_default("learner.micro_batch_tokens", &mut recipe.learner.micro_batch_tokens, group_tokens);
    Ok(recipe)
}

/// Writes the questions, the corpus and the prompt that the recipe names.
fn write_inputs(subject: &Subject, recipe: &Recipe, folder: &Path) -> Result<(), Failure> {
    let mut rng = Seed::new(recipe.seed).rng();
    let mut questions = String::new();
    for id in 0..recipe.train.steps as usize * recipe.train.groups_per_step {
        let question = subject.model.random_text(&mut rng, recipe.rollout.prompt_tokens);
        questions += &format!("{}\n", json!({"id": id, "question": question, "answers": "?"}));
    }
    write_file(&folder.join(QUESTIONS_FILE), questions.as_bytes())?;

    // Every word of the vocabulary is in one passage, so any query finds one.
    let mut vocabulary: Vec<String> = (0..subject.model.config.vocabulary as usize).map(word).collect();
    vocabulary.shuffle(&mut rng);
    let mut corpus = String::new();
    for (id, words) in vocabulary.chunks(OBSERVATION_TOKENS).enumerate() {
        // The last passage repeats its words until it is as long as the others.
        let passage: Vec<&str> = words.iter().map(String::as_str).cycle().take(OBSERVATION_TOKENS).collect();
        corpus += &format!("{}\n", json!({"id": id, "contents": passage.join(" ")}));
    }
    write_file(&folder.join(CORPUS_FILE), corpus.as_bytes())?;

    write_file(&folder.join(PROMPT_FILE), b"{{ question }}")
}

/// A reward service that also notes where the warm-up ends, because it is called as soon as a group has been played.
#[derive(Clone)]
struct RandomRewards {
    delay: Duration,
    /// What the engine had done when each group came to be scored.
    loads: Arc<Mutex<Vec<Load>>>,
}

impl RandomRewards {
    /// What the engine had done after this many groups. `None` for no groups.
    fn load_after(&self, groups: usize) -> Option<Load> {
        let last_group = groups.checked_sub(1)?;
        self.loads.lock().unwrap_or_else(PoisonError::into_inner).get(last_group).copied()
    }
}

#[tonic::async_trait]
impl RewardService for RandomRewards {
    async fn compute_rewards(
        &self,
        request: Request<ComputeRewardsRequest>,
    ) -> Result<Response<ComputeRewardsResponse>, Status> {
        self.loads.lock().unwrap_or_else(PoisonError::into_inner).push(Load::now());
        tokio::time::sleep(self.delay).await;
        let rewards = request.get_ref().attempts.iter().map(|_| RewardValue { value: rand::random(), failure: None });
        Ok(Response::new(ComputeRewardsResponse { rewards: rewards.collect() }))
    }
}
