//! A part's passages: JSON Lines, and where each line starts as little-endian 64-bit numbers.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use forage_core::example::Passage;

const LINES: &str = "passages.jsonl";
const OFFSETS: &str = "passages.offsets";

pub(super) struct PassageWriter {
    lines: BufWriter<File>,
    offsets: BufWriter<File>,
    end: u64,
}

impl PassageWriter {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let create = |name| File::create(folder.join(name)).map(BufWriter::new);
        Ok(Self { lines: create(LINES)?, offsets: create(OFFSETS)?, end: 0 })
    }

    pub fn push(&mut self, passage: &Passage) -> io::Result<()> {
        let line = serde_json::to_string(passage)? + "\n";
        self.offsets.write_all(&self.end.to_le_bytes())?;
        self.end += line.len() as u64;
        self.lines.write_all(line.as_bytes())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.offsets.write_all(&self.end.to_le_bytes())?;
        self.offsets.flush().and(self.lines.flush())
    }
}

pub(super) struct Passages {
    lines: File,
    offsets: File,
    size: u64,
}

impl Passages {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let lines = File::open(folder.join(LINES))?;
        Ok(Self { size: lines.metadata()?.len(), lines, offsets: File::open(folder.join(OFFSETS))? })
    }

    pub fn get(&self, position: usize) -> io::Result<Passage> {
        let mut bounds = [[0; 8]; 2];
        self.offsets.read_exact_at(bounds.as_flattened_mut(), (position as u64).saturating_mul(8))?;
        let [start, end] = bounds.map(u64::from_le_bytes);
        let mut line = vec![0; end.min(self.size).saturating_sub(start) as usize];
        self.lines.read_exact_at(&mut line, start)?;
        Ok(serde_json::from_slice(&line)?)
    }
}
