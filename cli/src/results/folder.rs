//! A run's folder.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use forage_core::job::JobSpec;
use forage_core::recipe::ADAPTER_FILES;
use serde::Serialize;

use crate::failure::Failure;
use crate::output::{write_file, write_line};

/// Names the cluster's job that a folder was pulled from.
const JOB_FILE: &str = "job_id";
/// What a run writes, besides its state.
const OUTPUTS: [&str; 12] = [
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
    "best",
    JOB_FILE,
];

pub struct RunFolder(PathBuf);

impl RunFolder {
    /// For a run in this process. Refuses a folder in which it would overwrite what is not its own.
    pub fn claim(path: &Path) -> Result<Self, Failure> {
        let folder = Self(path.to_owned());
        folder.refuse_foreign(folder.state().join("journal").exists(), "no state/journal to resume from")?;
        Ok(folder)
    }

    /// For the results of a cluster's job, which may be written again.
    pub fn claim_for_job(path: &Path, id: &str) -> Result<Self, Failure> {
        let folder = Self(path.to_owned());
        folder.refuse_foreign(
            fs::read_to_string(path.join(JOB_FILE)).is_ok_and(|text| text.trim() == id),
            "not this job's",
        )?;
        folder.write(JOB_FILE, format!("{id}\n").as_bytes())?;
        Ok(folder)
    }

    fn refuse_foreign(&self, is_own: bool, lack: &str) -> Result<(), Failure> {
        let refuse = |cause: String| Failure::input(format!("--out {}: {cause}", self.0.display()));
        fs::create_dir_all(&self.0).map_err(|cause| refuse(cause.to_string()))?;
        let has_state = fs::read_dir(self.state()).is_ok_and(|mut entries| entries.next().is_some());
        match OUTPUTS.into_iter().find(|name| self.0.join(name).exists()).or(has_state.then_some("state")) {
            Some(name) if !is_own => Err(refuse(format!("it already holds {name}, but {lack}. Choose another folder"))),
            _ => Ok(()),
        }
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
    pub fn export(&self, name: &str, spec: &JobSpec, weights: &[u8]) -> Result<(), Failure> {
        let [config_file, weights_file] = ADAPTER_FILES.map(|file| format!("{name}/{file}"));
        self.write(&config_file, format!("{:#}\n", spec.adapter_config).as_bytes())?;
        self.write(&weights_file, weights)
    }

    /// Removes an export that is out of date.
    pub fn remove_export(&self, name: &str) {
        ADAPTER_FILES.iter().for_each(|file| drop(fs::remove_file(self.0.join(name).join(file))));
        drop(fs::remove_dir(self.0.join(name)));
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
