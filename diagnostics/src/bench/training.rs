//! Whole training steps through the real services, with fixed lengths and random rewards.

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
use forage_service::server::Server;
use rand::seq::SliceRandom;
use serde_json::{Value, json};
use tonic::{Request, Response, Status};

use super::measuring::percentile;
use super::subject::Subject;
use super::workload::Workload;
use crate::memory::Policy;
use crate::stage::word;

/// With the closing tag before it and the opening tag after it, an observation takes 192.
const OBSERVATION_TOKENS: usize = 190;

/// Also notes what the engine had done when each group came to be scored.
struct RandomRewards {
    delay: Duration,
    loads: Arc<Mutex<Vec<Load>>>,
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

fn recipe(subject: &Subject, workload: Workload, folder: &Path, reward_url: &str) -> Result<Recipe, Failure> {
    let (searches, turn, prompt) = if workload == Workload::SharedPrompt { (0, 64, 512) } else { (2, 32, 256) };
    let (algorithm, group_size, groups) = if workload == Workload::Ppo { ("ppo", 1, 10) } else { ("grpo", 5, 2) };
    let mut recipe = subject.recipe(json!({
        "data": {"train": folder.join("questions.jsonl")},
        "retrieval": {"corpus": folder.join("corpus.jsonl"), "top_k": 1},
        "prompts": {"search": folder.join("prompt.jinja"), "direct": folder.join("prompt.jinja")},
        "rewards": [{"kind": "remote", "name": "random", "url": reward_url}],
        "rollout": {
            "guided": true, "group_size": group_size, "min_searches": searches, "max_searches": searches,
            // The first opening tag completes it.
            "prompt_tokens": subject.prompt_tokens(prompt) - 1,
            "query_tokens": turn, "turn_tokens": turn, "observation_tokens": OBSERVATION_TOKENS,
        },
        "train": {"algorithm": algorithm, "groups_per_step": groups, "steps": subject.arguments.warm_up + subject.arguments.steps},
        "learner": {"checkpoint_every": 1_000_000, "activations_mb": 3072},
    }))?;
    let Recipe { rollout, train, .. } = &recipe;
    let episode =
        (rollout.max_searches + 1) * (rollout.turn_tokens + 2) + rollout.max_searches * rollout.observation_tokens;
    let group = rollout.prompt_tokens + rollout.group_size * episode;
    // Room for all of a step's episodes at once, and for the longest that intake reckons with.
    let kv_cache_mb = subject.kv_cache_mb(&recipe, train.groups_per_step * (train.max_lag as usize + 1) * group + 256);
    if !subject.sets("actor.kv_cache_mb") {
        recipe.actor.kv_cache_mb = kv_cache_mb;
    }
    if !subject.sets("learner.micro_batch_tokens") {
        recipe.learner.micro_batch_tokens = group;
    }
    Ok(recipe)
}

/// Every word of the vocabulary is in one passage, so any query finds one.
fn write_data(subject: &Subject, recipe: &Recipe, folder: &Path) -> Result<(), Failure> {
    let (stage, mut rng) = (&subject.stage, Seed::new(recipe.seed).rng());
    let question = |id| {
        let question = stage.text(&mut rng, recipe.rollout.prompt_tokens);
        format!("{}\n", json!({"id": id, "question": question, "answers": "?"}))
    };
    let questions: String = (0..recipe.train.steps as usize * recipe.train.groups_per_step).map(question).collect();
    let mut words: Vec<String> = (0..stage.config.vocabulary as usize).map(word).collect();
    words.shuffle(&mut rng);
    let passage = |(id, words): (usize, &[String])| {
        let text = Vec::from_iter(words.iter().map(String::as_str).cycle().take(OBSERVATION_TOKENS)).join(" ");
        format!("{}\n", json!({"id": id, "contents": text}))
    };
    let corpus: String = words.chunks(OBSERVATION_TOKENS).enumerate().map(passage).collect();
    [("questions.jsonl", &*questions), ("corpus.jsonl", &corpus), ("prompt.jinja", "{{ question }}")]
        .into_iter()
        .try_for_each(|(name, content)| write_file(&folder.join(name), content.as_bytes()))
}

pub async fn measure(
    subject: &Subject<'_>,
    workload: Workload,
    folder: &Path,
    progress: &Progress,
) -> Result<Value, Failure> {
    let (loads, delay) = (Arc::<Mutex<Vec<Load>>>::default(), Duration::from_millis(subject.arguments.judge_delay));
    let rewards = Server::on_loopback(RewardServiceServer::new(RandomRewards { delay, loads: loads.clone() })).await?;
    let recipe = recipe(subject, workload, folder, &format!("http://{}", rewards.address))?;
    write_data(subject, &recipe, folder)?;
    let (at_start, prepared) = (Load::now(), intake::for_this_machine(recipe.clone(), progress).await?);
    let history = embedded::run(prepared, &folder.join("run"), progress).await?;

    let warm_up = subject.arguments.warm_up as usize;
    let timed = history.steps.get(warm_up..).filter(|timed| !timed.is_empty());
    let timed = timed.ok_or_else(|| Failure::input("train.steps leaves no step after the warm-up"))?;
    let warm_groups = (warm_up * recipe.train.groups_per_step).checked_sub(1);
    let warm = warm_groups.and_then(|last| loads.lock().ok()?.get(last).copied()).unwrap_or(at_start);
    let engine = |value: fn(&Load) -> f64| (value(&Load::now()) - value(&warm)) / timed.len() as f64;
    let learner = |value: fn(&StepLine) -> f64| mean(timed.iter().map(value)).unwrap_or_default();
    let (generated, drawn) = (engine(|load| load.computed_tokens as f64), engine(|load| load.drawn_tokens as f64));
    let (computed, trained) =
        (learner(|step| step.stats.computed_tokens as f64), learner(|step| step.stats.trained_tokens as f64));
    let seconds = percentile(&mut Vec::from_iter(timed.iter().map(|step| step.seconds)), 0.5);
    let mut figures = json!({
        "seconds_per_step": seconds,
        "mean_seconds_per_step": learner(|step| step.seconds),
        "seconds_of_each_step": Vec::from_iter(timed.iter().map(|step| step.seconds)),
        "prefill_seconds": engine(|load| load.prefill_seconds),
        "decode_seconds": engine(|load| load.decode_seconds),
        "reference_seconds": learner(|step| step.stats.forward_seconds),
        "update_seconds": learner(|step| step.stats.learner_seconds - step.stats.forward_seconds),
        "publish_seconds": learner(|step| step.stats.publish_seconds),
        "generation_tokens": generated,
        "reference_tokens": if recipe.train.kl > 0.0 { computed } else { 0.0 },
        "update_tokens": computed,
        "trained_tokens": trained,
        "logprob_gap_max": timed.iter().map(|step| step.stats.logprob_gap_max).fold(0.0, f64::max),
        "weights_bytes": learner(|step| step.stats.weights_bytes as f64),
        "sync_bytes": learner(|step| step.stats.sync_bytes as f64),
        "estimated_memory_mb": (Policy::new(&recipe, &subject.stage.config).embedded().host / 1e6) as u64,
    });
    // Going back costs one pass for the inputs' gradient, and under full fine-tuning another for the weights'.
    let training = if recipe.tunes_fully() { 3.0 } else { 2.0 };
    let policy = training + f64::from(recipe.train.kl > 0.0);
    let critic = if recipe.train.algorithm == Algorithm::Ppo { training + 1.0 } else { 0.0 };
    let flops = subject.flops(generated + (policy + critic) * computed, drawn + policy * trained);
    subject.compare_with_peak(&recipe, flops, seconds, &mut figures).await.map(|()| figures)
}
