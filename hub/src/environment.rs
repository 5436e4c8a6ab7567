//! Reads the environment variables of Hugging Face's Python client.

use std::path::PathBuf;
use std::{env, fs};

/// The hub's address: `HF_ENDPOINT`, or the public hub.
pub(crate) fn endpoint() -> String {
    match variable("HF_ENDPOINT") {
        Some(endpoint) => endpoint.trim_end_matches('/').to_owned(),
        None => "https://huggingface.co".into(),
    }
}

/// Whether `HF_HUB_OFFLINE` forbids all requests.
pub(crate) fn is_offline() -> bool {
    let Some(value) = variable("HF_HUB_OFFLINE") else { return false };
    matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on")
}

/// The access token: `HF_TOKEN`, or the one that logging in with the Python client saved.
pub(crate) fn token() -> Option<String> {
    variable("HF_TOKEN").or_else(|| fs::read_to_string(hf_home().join("token")).ok())
}

/// The cache's folder: `HF_HUB_CACHE`, or `hub` under `HF_HOME`.
pub(crate) fn cache_folder() -> PathBuf {
    match variable("HF_HUB_CACHE") {
        Some(folder) => folder.into(),
        None => hf_home().join("hub"),
    }
}

fn hf_home() -> PathBuf {
    if let Some(folder) = variable("HF_HOME") {
        return folder.into();
    }
    let user_cache = match variable("XDG_CACHE_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => env::home_dir().unwrap_or_default().join(".cache"),
    };
    user_cache.join("huggingface")
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
