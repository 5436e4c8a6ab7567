//! Examples kept in a temporary file, so that a data set need not fit in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use forage_core::example::Example;
use forage_core::task::sha256;
use serde::{Deserialize, Serialize};

pub struct Shelf {
    file: File,
    entries: Vec<ShelfEntry>,
    end: u64,
}

/// Where an example lies. The artifact store keeps these: add to it, and never change what is here.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShelfEntry {
    pub id: String,
    /// Equal for equal profiles.
    pub profile: String,
    pub bytes: Range<u64>,
    checksum: String,
}

fn checksum(content: &[u8]) -> String {
    sha256(content)[..24].to_owned()
}

impl ShelfEntry {
    /// `None` if these are not the bytes that were stored.
    pub fn parse(&self, line: &[u8]) -> Option<Example> {
        serde_json::from_slice(line).ok().filter(|_| checksum(line) == self.checksum)
    }
}

fn explained(cause: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::new(cause.kind(), format!("the examples' temporary file in {} (TMPDIR): {cause}", folder.display()))
}

impl Shelf {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile().map_err(explained)?, entries: Vec::new(), end: 0 })
    }

    pub fn push(&mut self, example: &Example) -> io::Result<()> {
        let mut json = serde_json::to_vec(example)?;
        json.push(b'\n');
        self.file.write_all_at(&json, self.end).map_err(explained)?;
        let bytes = self.end..self.end + json.len() as u64;
        self.end = bytes.end;
        let profile = checksum(&serde_json::to_vec(&example.profile)?);
        self.entries.push(ShelfEntry { id: example.id.clone(), profile, bytes, checksum: checksum(&json) });
        Ok(())
    }

    /// Keeps the `count` examples whose ids have the lowest keys.
    pub fn keep_lowest<Key: Ord>(&mut self, count: usize, key: impl Fn(&str) -> Key) {
        if count < self.entries.len() {
            self.entries.sort_by_cached_key(|entry| key(&entry.id));
            self.entries.truncate(count);
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The file of JSON Lines, open at its start, and the entries that count.
    pub fn into_parts(self) -> (File, Vec<ShelfEntry>) {
        (self.file, self.entries)
    }

    pub fn get(&self, index: usize) -> io::Result<Example> {
        let bytes = &self.entries[index].bytes;
        let mut json = vec![0; (bytes.end - bytes.start) as usize];
        self.file.read_exact_at(&mut json, bytes.start).map_err(explained)?;
        Ok(serde_json::from_slice(&json)?)
    }
}
