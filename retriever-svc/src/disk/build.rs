//! Builds an index from a stream of passages, passing over the parts that are done or are another shard's.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use forage_core::example::Passage;

use super::layout::{DenseRecord, FORMAT, MANIFEST, Manifest, PartRecord, part_folder, refused, write_json};
use super::part::PartWriter;
use crate::graph::Precision;
use crate::{Method, Result};

/// Builds every `count`th part. `number` counts from 1.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    number: u64,
    count: u64,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parse =
            |(number, count): (&str, &str)| Some(Self { number: number.parse().ok()?, count: count.parse().ok()? });
        let shard = text.split_once('/').and_then(parse).filter(|shard| (1..=shard.count).contains(&shard.number));
        shard.ok_or("expected I/N, with I from 1 to N")
    }
}

pub struct BuildSettings {
    pub method: Method,
    /// For the dense method.
    pub precision: Precision,
    pub part_passages: u64,
    pub shard: Shard,
}

pub struct Builder {
    folder: PathBuf,
    settings: BuildSettings,
    manifest: Manifest,
    seen: u64,
    part: Option<PartWriter>,
}

impl Builder {
    /// Starts an index for a corpus with this checksum and size, or resumes the one that `folder` holds.
    pub fn open(folder: &Path, corpus_sha256: String, passages: u64, settings: BuildSettings) -> Result<Self> {
        let encoder = if let Method::Dense(embedder) = &settings.method { Some(embedder.record.clone()) } else { None };
        let dense = encoder.clone().map(|encoder| DenseRecord { encoder, precision: settings.precision });
        let manifest =
            Manifest { format: FORMAT, corpus_sha256, passages, part_passages: settings.part_passages, dense };

        fs::create_dir_all(folder).map_err(|cause| refused(folder, cause))?;
        let is_foreign = |entry: fs::DirEntry| !entry.file_name().to_string_lossy().starts_with(MANIFEST);
        let refuse = |cause: &str| refused(folder, format!("{cause}. Choose another folder"));
        let has_other_files = fs::read_dir(folder)?.flatten().any(is_foreign);
        if folder.join(MANIFEST).exists() {
            let existing = Manifest::read(folder)?;
            existing.check_encoder(encoder.as_ref()).map_err(|cause| refuse(&cause))?;
            if existing.build_id() != manifest.build_id() {
                return Err(refuse("it holds an index of another corpus, or with another precision or part size"));
            }
        } else if has_other_files {
            return Err(refuse("it is not empty, and holds no index"));
        } else {
            write_json(folder, MANIFEST, &manifest)?;
        }
        for number in (0..manifest.parts()).filter(|&number| part_folder(folder, number).is_dir()) {
            PartRecord::read(folder, &manifest, number)?;
        }
        Ok(Self { folder: folder.to_owned(), settings, manifest, seen: 0, part: None })
    }

    fn is_due(&self, part: u64) -> bool {
        let Shard { number, count } = self.settings.shard;
        part % count == number - 1 && !part_folder(&self.folder, part).is_dir()
    }

    /// How many passages are in the parts that this builder has yet to write.
    pub fn passages_due(&self) -> u64 {
        let Manifest { passages, part_passages, .. } = self.manifest;
        let due = (0..self.manifest.parts()).filter(|&part| self.is_due(part));
        due.map(|part| part_passages.min(passages - part * part_passages)).sum()
    }

    /// Takes the corpus's next passage, and says whether it was due. It blocks, so keep it off async threads.
    pub fn push(&mut self, passage: Passage) -> Result<bool> {
        let Manifest { passages, part_passages, .. } = self.manifest;
        let number = self.seen / part_passages;
        if self.seen == passages {
            return Err(refused(&self.folder, "the corpus has grown since the build began"));
        }
        if self.seen.is_multiple_of(part_passages) && self.is_due(number) {
            self.part = Some(PartWriter::open(&self.folder, number, &self.settings)?);
        }
        self.seen += 1;
        let Some(part) = &mut self.part else { return Ok(false) };
        part.push(passage)?;
        if let Some(part) = self.part.take_if(|_| self.seen.is_multiple_of(part_passages) || self.seen == passages) {
            part.finish(&self.manifest)?;
        }
        Ok(true)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }
}
