//! A run's folder.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use forage_model::decoder::peft_config;
use serde::Serialize;

use super::inputs::Inputs;
use crate::failure::Failure;
use crate::output::{write_file, write_line};

/// What a run writes, besides its state.
const OUTPUTS: [&str; 10] = [
    "manifest.json",
    "metrics.jsonl",
    "eval.jsonl",
    "trajectories.jsonl",
    "responses.jsonl",
    "responses.json",
    "scores.json",
    "set_aside.jsonl",
    "report.html",
    "export",
];

pub struct RunFolder(PathBuf);

impl RunFolder {
    /// Refuses a folder in which a run would overwrite what is not its own.
    pub fn claim(path: PathBuf) -> Result<Self, Failure> {
        let folder = Self(path);
        let refuse = |cause: String| Failure::input(format!("--out {}: {cause}", folder.0.display()));
        fs::create_dir_all(&folder.0).map_err(|cause| refuse(cause.to_string()))?;
        let has_state = fs::read_dir(folder.state()).is_ok_and(|mut entries| entries.next().is_some());
        let foreign = OUTPUTS.into_iter().find(|name| folder.0.join(name).exists()).or(has_state.then_some("state"));
        match foreign {
            Some(name) if !folder.state().join("journal").exists() => Err(refuse(format!(
                "it already holds {name}, but no state/journal to resume from. Choose another folder"
            ))),
            _ => Ok(folder),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The coordinator's journal and artifacts, from which every other file can be written again.
    pub fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    /// Replaces a file whole or not at all.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<(), Failure> {
        write_file(&self.0.join(name), content)
    }

    pub fn lines(&self, name: &str) -> Result<Lines, Failure> {
        let path = self.0.join(name);
        Ok(Lines { file: BufWriter::new(File::create(&path).map_err(|cause| Failure::in_file(&path, cause))?), path })
    }

    /// Writes published weights as a PEFT adapter.
    pub fn export(&self, inputs: &Inputs, weights: &[u8]) -> Result<(), Failure> {
        let recipe = &inputs.recipe;
        let config = peft_config(&inputs.config, &recipe.lora, &recipe.model.name, inputs.policy.revision.as_deref());
        self.write("export/adapter_config.json", format!("{config:#}\n").as_bytes())?;
        self.write("export/adapter_model.safetensors", weights)
    }
}

/// A JSON Lines file.
pub struct Lines {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Lines {
    /// Flushes each line, so that the file can be followed.
    pub fn push(&mut self, record: &impl Serialize) -> Result<(), Failure> {
        write_line(&mut self.file, record)
            .and_then(|()| self.file.flush())
            .map_err(|cause| Failure::in_file(&self.path, cause))
    }
}
