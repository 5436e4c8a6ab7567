//! What a run was made from, and which of that must not change when it is resumed.

use forage_coordinator::journal::Identity;
use forage_core::recipe::Recipe;
use forage_core::task::sha256;
use serde_json::{Value, json};

use super::inputs::Inputs;

/// Keys that change how a run is computed or how long it goes on, but not what its steps mean. Files count by their
/// content instead of their path.
const FREE_TO_CHANGE: [&str; 19] = [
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
    "retrieval.device",
    "retrieval.cached_passages",
    "judge.device",
    "judge.kv_cache_mb",
    "eval.judge.device",
    "eval.judge.kv_cache_mb",
];

pub fn manifest(inputs: &Inputs) -> Value {
    json!({
        "forage_version": env!("CARGO_PKG_VERSION"),
        "recipe": &*inputs.recipe,
        "model_revisions": inputs.revisions,
        "data": inputs.files,
        "prompt_sha256": inputs.prompts.hashes(),
    })
}

pub fn identity(inputs: &Inputs) -> Identity {
    let mut recipe = Recipe::clone(&inputs.recipe);
    recipe.eval.judge = Some(recipe.eval_judge().clone());
    recipe.rewards.iter_mut().for_each(|term| term.url = None);
    let mut identity: Identity = forage_data::dotted_keys(json!(recipe)).into_iter().collect();
    identity.retain(|key, _| !FREE_TO_CHANGE.iter().any(|free| key.starts_with(free)));
    for key in ["data.train", "data.eval", "retrieval.corpus", "retrieval.index"] {
        identity.insert(format!("the checksum of {key}"), json!(inputs.files.get(key).map(|file| &file.sha256)));
    }
    for (name, hash) in inputs.prompts.hashes() {
        identity.insert(format!("the checksum of prompts.{name}"), json!(hash));
    }
    identity.insert("the policy's revision".into(), json!(inputs.policy.revision));
    identity.insert("the checksum of model.adapter".into(), json!(inputs.adapter.as_deref().map(sha256)));
    identity
}
