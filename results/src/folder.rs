//! A run's folder.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_common::output::{write_file, write_line};
use serde::Serialize;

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

    fn staged(&self, name: &str) -> PathBuf {
        self.0.join(name).with_added_extension("partial")
    }

    /// An empty folder for an export's files, until they are all there.
    pub fn stage_export(&self, name: &str) -> Result<PathBuf, Failure> {
        self.drop_staged(name);
        let path = self.staged(name);
        fs::create_dir(&path).map_err(|cause| Failure::in_file(&path, cause)).map(|()| path)
    }

    pub fn drop_staged(&self, name: &str) {
        drop(fs::remove_dir_all(self.staged(name)));
    }

    /// Replaces an earlier export's files, and leaves any others that someone has put beside them. Returns their names.
    pub fn finish_export(&self, name: &str) -> Result<Vec<OsString>, Failure> {
        let (staged, target) = (self.staged(name), self.0.join(name));
        let moved = || {
            let files = staged.read_dir()?.map(|file| Ok(file?.file_name())).collect::<io::Result<Vec<_>>>()?;
            if !target.exists() {
                return fs::rename(&staged, &target).map(|()| files);
            }
            files.iter().try_for_each(|file| fs::rename(staged.join(file), target.join(file)))?;
            fs::remove_dir(&staged).map(|()| files)
        };
        moved().map_err(|cause| Failure::in_file(&target, cause))
    }

    /// Removes an export that is out of date.
    pub fn remove_export(&self, name: &str, files: &[OsString]) {
        files.iter().for_each(|file| drop(fs::remove_file(self.0.join(name).join(file))));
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
