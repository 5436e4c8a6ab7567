//! Knows which recipe keys hold paths, and makes those paths absolute.

use std::path::{self, Path};

use serde_json::Value;

use super::keys::EXTENDS;

/// The keys that hold a path, apart from those in the `data` and `prompts` tables.
const PATH_KEYS: [&str; 4] = ["retrieval.corpus", "retrieval.index", "model.adapter", EXTENDS];

/// The keys that hold either a hub id or the path of a model's folder.
const MODEL_KEYS: [&str; 5] =
    ["model.name", "judge.model", "eval.judge.model", "eval.bertscore_model", "retrieval.encoder"];

/// Whether the value of `key` is always a path.
pub(super) fn takes_path(key: &str) -> bool {
    key.starts_with("data.") || key.starts_with("prompts.") || PATH_KEYS.contains(&key)
}

/// If `key` takes a path, makes `value` absolute by resolving it against `base`. Any other value is returned unchanged.
///
/// A model's name counts as a path only if there is such a folder. An `hf://` address never does.
pub fn resolve_path(key: &str, value: Value, base: &Path) -> Value {
    let Some(text) = value.as_str() else { return value };
    if text.starts_with("hf://") {
        return value;
    }
    let joined = base.join(text);
    let is_model_folder = MODEL_KEYS.contains(&key) && !text.is_empty() && joined.is_dir();
    if !takes_path(key) && !is_model_folder {
        return value;
    }
    let absolute = path::absolute(&joined).unwrap_or(joined);
    absolute.to_string_lossy().into()
}
