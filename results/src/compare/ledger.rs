//! Which of a comparison's runs have finished, with the settings and the files as they are now.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_core::recipe::{ADAPTER_FILES, Recipe};
use forage_core::task::sha256;
use forage_data::{dotted_keys, file_sha256, read_text};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::plan::Plan;

const NOTE: &str = "comparison.json";

/// What a run's folder keeps for its comparison.
#[derive(Default, Deserialize, Serialize)]
pub struct Note {
    pub fingerprint: String,
    /// As they were named when the run began. A run by itself lets their folders move, so it cannot tell two apart.
    pub models: Vec<String>,
    /// Written before the job is submitted, so that it is never submitted twice.
    pub request_id: Option<String>,
    pub job_id: Option<String>,
    /// New each time that the run finishes, which outdates the evaluations of its weights.
    pub finished: Option<String>,
}

pub struct Ledger<'a> {
    plan: &'a Plan,
    out: &'a Path,
    /// Each run's recipe, with its files' checksums in place of their paths, so that folders may move.
    settings: Vec<String>,
}

impl<'a> Ledger<'a> {
    pub fn new(plan: &'a Plan, out: &'a Path) -> Result<Self, Failure> {
        let (mut settings, mut checksums, defaults) =
            (Vec::new(), BTreeMap::new(), dotted_keys(json!(Recipe::default())));
        for mut recipe in plan.runs.iter().map(|run| run.recipe.clone()) {
            for (key, path) in recipe.paths_mut() {
                let file = match key {
                    "model.adapter" => path.join(ADAPTER_FILES[1]),
                    "retrieval.index" => path.join("index.json"),
                    _ => path.clone(),
                };
                if file.is_file() && !checksums.contains_key(&file) {
                    checksums.insert(file.clone(), file_sha256(&file)?);
                }
                checksums.get(&file).into_iter().for_each(|checksum| *path = checksum.into());
            }
            // Keys at their defaults are left out, so that a new key in a later version changes nothing.
            let keys = dotted_keys(json!(recipe)).into_iter().filter(|key| !defaults.contains(key));
            settings.push(json!(BTreeMap::from_iter(keys)).to_string());
        }
        Ok(Self { plan, out, settings })
    }

    pub fn fingerprint(&self, index: usize) -> String {
        let source = self.plan.runs[index].source.map(|source| self.note(source).filter(|_| self.is_finished(source)));
        sha256(json!([self.settings[index], source.map(|note| note.map(|note| note.finished))]).to_string().as_bytes())
    }

    pub fn fresh_note(&self, index: usize) -> Note {
        let recipe = &self.plan.runs[index].recipe;
        let models = [&recipe.model.name, &recipe.judge.model, &recipe.eval_judge().model, &recipe.retrieval.encoder];
        let models = models.into_iter().chain(&recipe.eval.bertscore_model).cloned().collect();
        Note { fingerprint: self.fingerprint(index), models, ..Note::default() }
    }

    pub fn is_finished(&self, index: usize) -> bool {
        self.note(index).is_some_and(|note| note.finished.is_some() && note.fingerprint == self.fingerprint(index))
    }

    pub fn folder(&self, index: usize) -> PathBuf {
        self.out.join(&self.plan.runs[index].folder)
    }

    pub fn note(&self, index: usize) -> Option<Note> {
        serde_json::from_str(&read_text(&self.folder(index).join(NOTE)).ok()?).ok()
    }

    pub fn keep(&self, index: usize, note: &Note) -> Result<(), Failure> {
        write_file(&self.folder(index).join(NOTE), format!("{}\n", json!(note)).as_bytes())
    }
}
