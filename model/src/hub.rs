//! Finds a model's files: in a folder, in the Hugging Face cache, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use forage_hub::{Cause, Kind, Repo};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{ModelError, Result};

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const WEIGHTS: &str = "model.safetensors";
/// What older models, such as Contriever, ship instead.
pub(crate) const PICKLED_WEIGHTS: &str = "pytorch_model.bin";
pub(crate) const SHARD_INDEX: &str = "model.safetensors.index.json";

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
        Self::fetch(name, revision, true).await
    }

    /// As [`Self::find`], but its weights may be absent.
    pub async fn find_settings(name: &str, revision: &str) -> Result<Self> {
        Self::fetch(name, revision, false).await
    }

    async fn fetch(name: &str, revision: &str, with_weights: bool) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self::local(name));
        }
        let error =
            |cause: Cause| ModelError::Hub { name: name.to_owned(), cause: format!("no such folder, and {cause}") };
        let repo = Repo::new(Kind::Model, name, revision).map_err(error)?;
        match repo.cached_commit().map(|commit| Self::snapshot(&repo, commit)) {
            Some(cached) if cached.is_complete(with_weights) => Ok(cached),
            cached => {
                Self::download(&repo, cached.and_then(|cached| cached.revision), with_weights).await.map_err(error)
            }
        }
    }

    fn snapshot(repo: &Repo, commit: String) -> Self {
        Self { path: repo.snapshot(&commit), revision: Some(commit) }
    }

    /// A snapshot that was begun is completed, so that its commit stays the one that was seen.
    async fn download(repo: &Repo, begun: Option<String>, with_weights: bool) -> std::result::Result<Self, Cause> {
        let commit = match begun {
            Some(commit) => commit,
            None => repo.latest_commit(CONFIG).await?,
        };
        let folder = Self::snapshot(repo, commit.clone());
        // These come first, so that a snapshot with a tokenizer and weights is known to be whole.
        for file in [CONFIG, TOKENIZER_CONFIG, GENERATION_CONFIG, CHAT_TEMPLATE, SHARD_INDEX] {
            repo.fetch(&commit, file).await?;
        }
        for file in
            [TOKENIZER.to_owned()].into_iter().chain(folder.weight_files()?.into_iter().filter(|_| with_weights))
        {
            let found = repo.fetch(&commit, &file).await?;
            if !(found || (file == WEIGHTS && repo.fetch(&commit, PICKLED_WEIGHTS).await?)) {
                return Err(format!("the hub's copy has no {file}").into());
            }
        }
        repo.remember(&commit)?;
        Ok(folder)
    }

    /// Tells models apart by their weights, whatever they are called and wherever they lie.
    pub fn checksum(&self) -> Result<String> {
        let mut hasher = Sha256::new();
        for file in self.weight_files()? {
            let hashed =
                fs::File::open(self.path.join(&file)).and_then(|mut file| std::io::copy(&mut file, &mut hasher));
            hashed.map_err(|cause| self.error(&file, cause))?;
        }
        Ok(hex::encode(hasher.finalize()))
    }

    fn is_complete(&self, with_weights: bool) -> bool {
        self.has(CONFIG)
            && self.has(TOKENIZER)
            && (!with_weights || self.weight_files().is_ok_and(|files| files.iter().all(|file| self.has(file))))
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.path.join(file).is_file()
    }

    pub(crate) fn text(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.path.join(file)).map_err(|cause| self.error(file, cause))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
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
                let (kind, supported) = (kind.unwrap_or_default(), supported.join(", "));
                Err(self
                    .error(CONFIG, format!("unsupported architecture: model_type is {kind:?}, not one of {supported}")))
            }
        }
    }

    pub fn weight_files(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if self.has(WEIGHTS) || !self.has(SHARD_INDEX) {
            let pickled = !self.has(WEIGHTS) && self.has(PICKLED_WEIGHTS);
            return Ok([if pickled { PICKLED_WEIGHTS } else { WEIGHTS }.to_owned()].into());
        }
        let files: BTreeSet<String> = self.json::<Index>(SHARD_INDEX)?.weight_map.into_values().collect();
        let stays_inside =
            |file: &String| Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
        match files.iter().find(|file| !stays_inside(file)) {
            Some(file) => Err(self.error(SHARD_INDEX, format!("shard {file:?} lies outside the model's folder"))),
            None => Ok(files),
        }
    }
}
