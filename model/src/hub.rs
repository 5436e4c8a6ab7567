//! Finds a model's files: in a folder, in the Hugging Face cache, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use hf_hub::api::tokio::{ApiBuilder, ApiError, ApiRepo};
use hf_hub::{Cache, Repo, RepoType};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{ModelError, Result};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// A local folder in the Hugging Face layout.
#[derive(Clone, Debug)]
pub struct ModelFolder {
    pub path: PathBuf,
    /// The hub's commit, for a model that came from there.
    pub revision: Option<String>,
}

impl ModelFolder {
    pub fn local(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), revision: None }
    }

    /// `name` is a folder or a hub id. A model that is already cached needs no network.
    pub async fn find(name: &str, revision: &str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self::local(name));
        }
        let error = |cause: String| ModelError::Hub { name: name.to_owned(), cause };
        if !is_hub_id(name) {
            return Err(error("no such folder, and not a hub id".into()));
        }
        let repo = Repo::with_revision(name.to_owned(), RepoType::Model, revision.to_owned());
        let cache = env::var_os("HF_HUB_CACHE").map_or_else(Cache::from_env, |path| Cache::new(path.into()));

        // hf-hub gives up on a file that another task is downloading.
        static DOWNLOADING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _alone = DOWNLOADING.lock().await;
        match cache.repo(repo.clone()).get(CONFIG).map(Self::snapshot) {
            Some(cached) if cached.is_complete() => Ok(cached),
            _ if is_offline() => Err(error("not in the cache, and HF_HUB_OFFLINE is set".into())),
            _ => download(repo).await.map_err(|cause| error(format!("no such folder, and the hub failed: {cause}"))),
        }
    }

    fn snapshot(mut config: PathBuf) -> Self {
        config.pop();
        Self { revision: config.file_name().map(|commit| commit.to_string_lossy().into_owned()), path: config }
    }

    fn is_complete(&self) -> bool {
        self.has(TOKENIZER) && self.weight_files().is_ok_and(|files| files.iter().all(|file| self.has(file)))
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.path.join(file).is_file()
    }

    pub(crate) fn text(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.path.join(file)).map_err(|cause| self.error(file, cause))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        serde_json::from_str(self.text(file)?.trim_start_matches('\u{feff}')).map_err(|cause| self.error(file, cause))
    }

    pub(crate) fn error(&self, file: &str, cause: impl ToString) -> ModelError {
        ModelError::file(&self.path.join(file), cause)
    }

    /// The config's `model_type`, if it is one of `supported`.
    pub(crate) fn model_type(&self, supported: &[&str]) -> Result<String> {
        match self.json::<serde_json::Value>(CONFIG)?["model_type"].as_str() {
            Some(kind) if supported.contains(&kind) => Ok(kind.to_owned()),
            kind => {
                let (kind, supported) = (kind.unwrap_or_default(), supported.join(" or "));
                Err(self.error(CONFIG, format!("unsupported architecture: model_type is {kind:?}, not {supported}")))
            }
        }
    }

    pub(crate) fn weight_files(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if self.has(WEIGHTS) || !self.has(SHARD_INDEX) {
            return Ok([WEIGHTS.to_owned()].into());
        }
        let files: BTreeSet<String> = self.json::<Index>(SHARD_INDEX)?.weight_map.into_values().collect();
        let stays_inside = |file: &String| Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
        match files.iter().find(|file| !stays_inside(file)) {
            Some(file) => Err(self.error(SHARD_INDEX, format!("shard {file:?} lies outside the model's folder"))),
            None => Ok(files),
        }
    }
}

fn is_hub_id(name: &str) -> bool {
    let is_word = |part: &str| {
        part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_word)
}

fn is_offline() -> bool {
    env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

async fn download(repo: Repo) -> std::result::Result<ModelFolder, Box<dyn std::error::Error + Send + Sync>> {
    let mut api = ApiBuilder::from_env();
    if let Some(cache) = env::var_os("HF_HUB_CACHE") {
        api = api.with_cache_dir(cache.into());
    }
    if let Ok(token) = env::var("HF_TOKEN") {
        api = api.with_token(Some(token));
    }
    let repo = api.build()?.repo(repo);
    let folder = ModelFolder::snapshot(repo.download(CONFIG).await?);
    // These come first, so that a snapshot with a tokenizer and weights is known to be whole.
    for file in [TOKENIZER_CONFIG, GENERATION_CONFIG, CHAT_TEMPLATE, SHARD_INDEX] {
        download_if_present(&repo, file).await?;
    }
    for file in [TOKENIZER.to_owned()].into_iter().chain(folder.weight_files()?) {
        repo.get(&file).await?;
    }
    Ok(folder)
}

async fn download_if_present(repo: &ApiRepo, file: &str) -> std::result::Result<(), ApiError> {
    match repo.get(file).await {
        Err(ApiError::RequestError(error)) if error.status() == Some(reqwest::StatusCode::NOT_FOUND) => Ok(()),
        result => result.map(drop),
    }
}
