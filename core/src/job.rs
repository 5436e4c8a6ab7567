//! A job as it was checked and admitted: all that a worker or a reader of its results needs to know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::prompts::{PromptError, Prompts, Sources};
use crate::recipe::Recipe;
use crate::task::{Artifact, sha256};

/// The journal stores it: add to it, and never change what is here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub forage_version: String,
    pub recipe: Recipe,
    /// The built-in ones too, so that an upgrade in mid-job changes none.
    pub prompts: Sources,
    /// The hub's commit of each model that the job uses, by role. `None` is a folder.
    pub revisions: BTreeMap<String, Option<String>>,
    /// By recipe key.
    pub files: BTreeMap<String, DataFile>,
    /// `retrieval.corpus`, if it was uploaded.
    pub corpus: Option<Artifact>,
    /// The weights that the job starts from, unless they are the pretrained model's.
    pub initial_weights: Option<Artifact>,
    /// What PEFT needs beside the weights.
    pub adapter_config: Value,
    pub set_aside: Vec<SetAside>,
    /// What the user should hear about the data.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataFile {
    pub sha256: String,
    pub rows: usize,
    pub rows_used: usize,
    pub rows_set_aside: usize,
    /// The usable rows that are scored without a reward's term, by the term's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rows_without: BTreeMap<String, usize>,
}

/// A line of set_aside.jsonl.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    /// A recipe key, or `run` for an example that failed while it was played.
    pub from: String,
    pub example_id: String,
    pub reason: String,
}

impl JobSpec {
    /// For loading a recipe's models without a job. Its prompts are the built-in ones.
    pub fn of_recipe(recipe: Recipe) -> Self {
        Self { recipe, ..Self::default() }
    }

    pub fn prompts(&self) -> Result<Prompts, PromptError> {
        Prompts::from_sources(&self.recipe, self.prompts.clone())
    }

    /// What to ask the hub for, so that every worker gets the same weights.
    pub fn revision(&self, role: &str) -> &str {
        let named = if role == "policy" { &self.recipe.model.revision } else { "main" };
        self.revisions.get(role).and_then(Option::as_deref).unwrap_or(named)
    }

    pub fn prompt_hashes(&self) -> BTreeMap<&str, String> {
        self.prompts.iter().map(|(name, source)| (name.as_str(), sha256(source.as_bytes()))).collect()
    }

    pub fn manifest(&self) -> Value {
        json!({
            "forage_version": self.forage_version,
            "recipe": self.recipe,
            "model_revisions": self.revisions,
            "data": self.files,
            "prompt_sha256": self.prompt_hashes(),
        })
    }
}
