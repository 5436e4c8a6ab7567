//! Keeps examples in a temporary file, so that a data set need not fit in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use forage_core::example::Example;
use forage_core::task::sha256;
use serde::{Deserialize, Serialize};

/// The hexadecimal digits of a SHA-256 that a checksum keeps.
const CHECKSUM_DIGITS: usize = 24;

/// A list of examples, kept as JSON Lines in a temporary file. Only the index of their positions is in memory.
pub struct ExampleFile {
    file: File,
    entries: Vec<ExampleEntry>,
    bytes_written: u64,
}

/// Where one example lies in its file.
///
/// The artifact store keeps these, so this is a stored format. Fields may be added, but none may change.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExampleEntry {
    /// The example's id.
    pub id: String,
    /// A checksum of the example's profile. It shows whether two examples share a profile without reading them.
    pub profile: String,
    /// The position of the example's line in the file.
    pub bytes: Range<u64>,
    /// A checksum of that line.
    checksum: String,
}

impl ExampleEntry {
    /// Parses the example from its line. Returns `None` if these are not the bytes that were stored.
    pub fn parse(&self, line: &[u8]) -> Option<Example> {
        if checksum(line) != self.checksum {
            return None;
        }
        serde_json::from_slice(line).ok()
    }
}

impl ExampleFile {
    /// Creates an empty file in the folder that `TMPDIR` names.
    pub fn new() -> io::Result<Self> {
        let file = tempfile::tempfile().map_err(name_temporary_folder)?;
        Ok(Self { file, entries: Vec::new(), bytes_written: 0 })
    }

    /// Appends an example.
    pub fn push(&mut self, example: &Example) -> io::Result<()> {
        let mut line = serde_json::to_vec(example)?;
        line.push(b'\n');
        let start = self.bytes_written;
        self.file.write_all_at(&line, start).map_err(name_temporary_folder)?;
        self.bytes_written += line.len() as u64;

        self.entries.push(ExampleEntry {
            id: example.id.clone(),
            profile: checksum(&serde_json::to_vec(&example.profile)?),
            bytes: start..self.bytes_written,
            checksum: checksum(&line),
        });
        Ok(())
    }

    /// Reads the example at `index` back from the file.
    pub fn get(&self, index: usize) -> io::Result<Example> {
        let bytes = &self.entries[index].bytes;
        let mut line = vec![0; (bytes.end - bytes.start) as usize];
        self.file.read_exact_at(&mut line, bytes.start).map_err(name_temporary_folder)?;
        Ok(serde_json::from_slice(&line)?)
    }

    /// Keeps the `count` examples whose ids have the lowest keys. The others leave the index, but stay in the file.
    pub fn keep_lowest<Key: Ord>(&mut self, count: usize, key: impl Fn(&str) -> Key) {
        if count < self.entries.len() {
            self.entries.sort_by_cached_key(|entry| key(&entry.id));
            self.entries.truncate(count);
        }
    }

    /// The number of examples in the index.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether the index holds no example.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The file, open at its start, and its index.
    pub fn into_parts(self) -> (File, Vec<ExampleEntry>) {
        (self.file, self.entries)
    }
}

fn checksum(content: &[u8]) -> String {
    sha256(content)[..CHECKSUM_DIGITS].to_owned()
}

/// The file has no name, so an error such as a full disk must say which folder is meant.
fn name_temporary_folder(cause: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::new(cause.kind(), format!("the examples' temporary file in {} (TMPDIR): {cause}", folder.display()))
}
