//! What must not change when a run is resumed.

use std::collections::BTreeMap;

use forage_core::job::JobSpec;
use serde_json::{Value, json};

/// Keys that change how a run is computed or how long it goes on, but not what its steps mean. Files count by their
/// content instead of their path.
const FREE_TO_CHANGE: [&str; 27] = [
    "actor.",
    "learner.",
    "data.",
    "prompts.",
    "retrieval.corpus",
    "retrieval.index",
    "retrieval.url",
    "model.adapter",
    "train.steps",
    "eval.every",
    "model.device",
    "model.threads",
    "model.cpu_kernel",
    "model.runner",
    "model.gpu_kernels",
    "retrieval.device",
    "retrieval.cached_passages",
    "judge.device",
    "judge.url",
    "judge.concurrency",
    "eval.judge.url",
    "eval.judge.concurrency",
    "judge.kv_cache_mb",
    "eval.judge.device",
    "eval.judge.kv_cache_mb",
    "judge.batch_tokens",
    "eval.judge.batch_tokens",
];

fn identity(spec: &JobSpec) -> BTreeMap<String, Value> {
    let mut recipe = spec.recipe.clone();
    recipe.eval.judge = Some(recipe.eval_judge().clone());
    recipe.rewards.iter_mut().for_each(|term| term.url = None);
    let mut identity = BTreeMap::from_iter(forage_data::dotted_keys(json!(recipe)));
    identity.retain(|key, _| !FREE_TO_CHANGE.iter().any(|free| key.starts_with(free)));
    // A model's folder may move with the run.
    for name in identity.values_mut() {
        let folder = name.as_str().filter(|text| text.starts_with('/')).and_then(|path| path.rsplit('/').next());
        *name = folder.map_or_else(|| name.clone(), Value::from);
    }
    let files = ["data.train", "data.eval", "retrieval.corpus", "retrieval.index"];
    let files = files.map(|key| (key.to_owned(), spec.files.get(key).map(|file| file.sha256.clone())));
    let prompts = spec.prompt_hashes().into_iter().map(|(name, hash)| (format!("prompts.{name}"), Some(hash)));
    let adapter = ("model.adapter".to_owned(), spec.initial_weights.clone().map(|weights| weights.sha256));
    identity.extend(
        files
            .into_iter()
            .chain(prompts)
            .chain([adapter])
            .map(|(key, hash)| (format!("the checksum of {key}"), json!(hash))),
    );
    identity.insert("the policy's revision".into(), json!(spec.revisions.get("policy")));
    identity
}

/// Gives `now` the built-in prompts that the run began with, so that an upgrade changes none. `version` is how far
/// the run has come.
pub fn check_same_run(before: &JobSpec, now: &mut JobSpec, version: u32) -> Result<(), String> {
    let is_replaced = |spec: &JobSpec, name: &str| {
        spec.recipe.paths().iter().any(|(key, _)| key.strip_prefix("prompts.") == Some(name))
    };
    let built_in: Vec<_> = before
        .prompts
        .clone()
        .into_iter()
        .filter(|(name, _)| !is_replaced(before, name) && !is_replaced(now, name))
        .collect();
    now.prompts.extend(built_in);

    let (steps, identity_now) = (now.recipe.train.steps, identity(now));
    let change = |(key, was): (String, Value)| {
        identity_now.get(&key).filter(|now| **now != was).map(|now| format!("{key} was {was} and is now {now}"))
    };
    let changes: Vec<String> = identity(before).into_iter().filter_map(change).collect();
    match now.recipe.step_of(version).filter(|&done| done > steps) {
        _ if !changes.is_empty() => Err(format!(
            "this run was started with other settings ({}). Restore them, or choose another --out",
            changes.join("; ")
        )),
        Some(done) => Err(format!("this run has already made {done} steps, so train.steps cannot be {steps}")),
        None => Ok(()),
    }
}
