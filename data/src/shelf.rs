//! Examples kept in a temporary file, so that a data set need not fit in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use forage_core::example::Example;

use crate::ids::{Fingerprint, fingerprint};

pub struct Shelf {
    file: File,
    entries: Vec<Entry>,
    end: u64,
}

struct Entry {
    id: String,
    profile: Fingerprint,
    bytes: Range<u64>,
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
        let json = serde_json::to_vec(example)?;
        self.file.write_all_at(&json, self.end).map_err(explained)?;
        let bytes = self.end..self.end + json.len() as u64;
        self.end = bytes.end;
        let profile = fingerprint(&serde_json::to_string(&example.profile)?);
        self.entries.push(Entry { id: example.id.clone(), profile, bytes });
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

    pub fn id(&self, index: usize) -> &str {
        &self.entries[index].id
    }

    /// Equal for equal profiles.
    pub fn profile_key(&self, index: usize) -> &[u8] {
        &self.entries[index].profile
    }

    pub fn get(&self, index: usize) -> io::Result<Example> {
        let bytes = &self.entries[index].bytes;
        let mut json = vec![0; (bytes.end - bytes.start) as usize];
        self.file.read_exact_at(&mut json, bytes.start).map_err(explained)?;
        Ok(serde_json::from_slice(&json)?)
    }
}
