//! The journal as a file: a header and then one event per line, each line behind its own checksum.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use forage_core::task::sha256;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::state::Event;

/// Covers the journal and the artifacts that it names.
const FORMAT: u32 = 1;
const CHECKSUM_DIGITS: usize = 16;

/// What must stay the same for a run to be resumed, by recipe key.
pub type Identity = BTreeMap<String, Value>;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct JournalError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another process is running this job")]
    Locked,
    #[error("line {0} is damaged")]
    Damaged(usize),
    #[error("it has format {0}, and this version of Forage reads only format {FORMAT}")]
    Newer(u32),
    #[error("this run was started with other settings ({0}). Restore them, or choose another --out")]
    OtherJob(String),
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(default)]
    identity: Identity,
}

pub struct Journal {
    path: PathBuf,
    file: File,
}

impl Journal {
    /// Opens or creates the journal, locks it, and returns its events. A last line cut short by a crash is dropped.
    pub fn open(path: &Path, identity: &Identity) -> Result<(Self, Vec<Event>), JournalError> {
        Self::try_open(path, identity).map_err(|problem| JournalError { path: path.to_owned(), problem })
    }

    fn try_open(path: &Path, identity: &Identity) -> Result<(Self, Vec<Event>), Problem> {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Problem::Locked,
            TryLockError::Error(error) => error.into(),
        })?;
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        content.truncate(content.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));

        let mut lines = content.split_inclusive(|&byte| byte == b'\n').zip(1..);
        if let Some(line) = lines.next() {
            decode::<Header>(line)?.check(identity)?;
        }
        let events = lines.map(decode).collect::<Result<_, _>>()?;

        file.set_len(content.len() as u64)?;
        let mut journal = Self { path: path.to_owned(), file };
        if content.is_empty() {
            journal.write(&[Header { format: FORMAT, identity: identity.clone() }])?;
            File::open(folder)?.sync_all()?;
        }
        Ok((journal, events))
    }

    /// Returns once the events are on disk.
    pub fn append(&mut self, events: &[Event]) -> Result<(), JournalError> {
        self.write(events).map_err(|error| JournalError { path: self.path.clone(), problem: error.into() })
    }

    fn write(&mut self, records: &[impl Serialize]) -> io::Result<()> {
        let mut lines = Vec::new();
        for record in records {
            let json = serde_json::to_string(record)?;
            writeln!(lines, "{} {json}", checksum(&json))?;
        }
        self.file.write_all(&lines)?;
        self.file.sync_data()
    }
}

impl Header {
    /// A key that the header lacks is newer than the run, and is not held against it.
    fn check(&self, identity: &Identity) -> Result<(), Problem> {
        if self.format > FORMAT {
            return Err(Problem::Newer(self.format));
        }
        let change = |(key, was): (&String, &Value)| {
            identity.get(key).filter(|now| *now != was).map(|now| format!("{key} was {was} and is now {now}"))
        };
        let changes: Vec<String> = self.identity.iter().filter_map(change).collect();
        if changes.is_empty() { Ok(()) } else { Err(Problem::OtherJob(changes.join("; "))) }
    }
}

fn checksum(json: &str) -> String {
    sha256(json.as_bytes())[..CHECKSUM_DIGITS].to_owned()
}

fn decode<T: DeserializeOwned>((line, number): (&[u8], usize)) -> Result<T, Problem> {
    let intact = str::from_utf8(line).ok().and_then(|line| line.trim_end().split_once(' '));
    let json = intact.filter(|(sum, json)| *sum == checksum(json)).map(|(_, json)| json);
    json.and_then(|json| serde_json::from_str(json).ok()).ok_or(Problem::Damaged(number))
}
