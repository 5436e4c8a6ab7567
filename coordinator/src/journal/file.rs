//! The journal as a file: a header and then one entry per line, each line behind its own checksum. It has one writer,
//! who holds its lock, and is never trimmed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forage_core::task::sha256;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{FORMAT, History, Journal, JournalError, Problem};
use crate::state::Entry;

const CHECKSUM_DIGITS: usize = 16;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
}

pub struct FileJournal {
    path: PathBuf,
    file: Arc<File>,
}

impl FileJournal {
    /// Opens or creates the journal, and locks it. A last line cut short by a crash is dropped.
    pub fn open(path: &Path) -> Result<(Self, History), JournalError> {
        Self::try_open(path).map_err(|problem| JournalError { place: path.display().to_string(), problem })
    }

    fn try_open(path: &Path) -> Result<(Self, History), Problem> {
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
        if let Some(Header { format }) =
            lines.next().map(decode).transpose()?.filter(|header: &Header| header.format > FORMAT)
        {
            return Err(Problem::Newer(format));
        }
        let entries = lines.map(decode).collect::<Result<_, _>>()?;

        file.set_len(content.len() as u64)?;
        if content.is_empty() {
            write(&file, &encode(&[Header { format: FORMAT }])?)?;
            File::open(folder)?.sync_all()?;
        }
        Ok((Self { path: path.to_owned(), file: file.into() }, History { snapshot: None, entries }))
    }
}

impl Journal for FileJournal {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), JournalError> {
        let (file, lines) = (self.file.clone(), encode(entries));
        let written =
            tokio::task::spawn_blocking(move || write(&file, &lines?)).await.map_err(io::Error::other).flatten();
        written.map_err(|error| JournalError { place: self.path.display().to_string(), problem: error.into() })
    }

    fn wants_snapshot(&self) -> bool {
        false
    }

    async fn save_snapshot(&mut self, _: &[u8]) -> Result<(), JournalError> {
        Ok(())
    }
}

fn write(mut file: &File, lines: &[u8]) -> io::Result<()> {
    file.write_all(lines)?;
    file.sync_data()
}

fn checksum(json: &str) -> String {
    sha256(json.as_bytes())[..CHECKSUM_DIGITS].to_owned()
}

fn encode(records: &[impl Serialize]) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for record in records {
        let json = serde_json::to_string(record)?;
        writeln!(lines, "{} {json}", checksum(&json))?;
    }
    Ok(lines)
}

fn decode<T: DeserializeOwned>((line, number): (&[u8], usize)) -> Result<T, Problem> {
    let intact = str::from_utf8(line).ok().and_then(|line| line.trim_end().split_once(' '));
    let json = intact.filter(|(sum, json)| *sum == checksum(json)).map(|(_, json)| json);
    json.and_then(|json| serde_json::from_str(json).ok()).ok_or_else(|| Problem::Damaged(format!("line {number}")))
}
