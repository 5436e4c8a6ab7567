//! What an index's folder holds. This is a stored format: add to it, and never change what is here.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use forage_core::task::sha256;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::graph::Precision;
use crate::{EncoderRecord, Result, RetrieverError};

pub(super) const FORMAT: u32 = 1;
pub(super) const MANIFEST: &str = "index.json";
pub(super) const PART_RECORD: &str = "part.json";
pub(super) const GRAPH: &str = "vectors.usearch";

/// Every shard of a build writes the same one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub(super) format: u32,
    pub corpus_sha256: String,
    pub passages: u64,
    pub part_passages: u64,
    /// `None` for BM25.
    pub dense: Option<DenseRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DenseRecord {
    pub encoder: EncoderRecord,
    pub precision: Precision,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PartRecord {
    /// Keeps parts of different builds from being mixed.
    pub build: String,
    pub number: u64,
    pub vector_length: Option<f32>,
    /// Sizes by name. A mapped file that a copy cut short would crash the process, so they are checked first.
    pub files: BTreeMap<String, u64>,
}

pub(super) fn refused(path: &Path, cause: impl std::fmt::Display) -> RetrieverError {
    RetrieverError::Refused(format!("{}: {cause}", path.display()))
}

pub(super) fn part_folder(index: &Path, number: u64) -> PathBuf {
    index.join(format!("part-{number:05}"))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs::read(path).map_err(|cause| refused(path, cause))?).map_err(|cause| refused(path, cause))
}

/// Whole or not at all.
pub(super) fn write_json(folder: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let partial = folder.join(format!("{name}.{}.partial", std::process::id()));
    let mut file = fs::File::create(&partial)?;
    writeln!(file, "{:#}", json!(value))?;
    file.sync_all()?;
    Ok(fs::rename(partial, folder.join(name))?)
}

impl Manifest {
    pub fn read(index: &Path) -> Result<Self> {
        let path = index.join(MANIFEST);
        match read_json::<Value>(&path)?["format"].as_u64() {
            Some(format) if format > FORMAT.into() => Err(refused(
                index,
                format!("it has format {format}, and this version of Forage reads only format {FORMAT}"),
            )),
            _ => Some(read_json::<Self>(&path)?)
                .filter(|manifest| manifest.part_passages > 0)
                .ok_or_else(|| refused(&path, "part_passages is 0")),
        }
    }

    pub fn parts(&self) -> u64 {
        self.passages.div_ceil(self.part_passages)
    }

    /// The parts that `index` does not hold yet.
    pub fn missing_parts(&self, index: &Path) -> impl Iterator<Item = u64> {
        (0..self.parts()).filter(move |&number| !part_folder(index, number).is_dir())
    }

    /// Names all that decides the parts' content.
    pub fn build_id(&self) -> String {
        let dense = self.dense.as_ref().map(
            |DenseRecord { encoder: EncoderRecord { weights_sha256, spec, .. }, precision }| {
                json!([weights_sha256, spec.passage_prefix, spec.max_tokens, spec.normalize, precision])
            },
        );
        sha256(json!([self.corpus_sha256, self.part_passages, dense]).to_string().as_bytes())
    }

    /// Refuses to be searched with anything but what it was built with.
    pub(super) fn check_encoder(&self, offered: Option<&EncoderRecord>) -> std::result::Result<(), String> {
        match (self.dense.as_ref().map(|dense| &dense.encoder), offered) {
            (Some(own), None) => Err(format!("it is a dense index of {}, but retrieval.method is bm25", own.name)),
            (None, Some(_)) => Err("it is a BM25 index, but retrieval.method is dense".into()),
            (Some(own), Some(other)) if own.weights_sha256 != other.weights_sha256 => {
                Err(format!("it was built with the encoder {}, and {} has other weights", own.name, other.name))
            }
            (Some(own), Some(other)) if own.spec != other.spec => {
                Err(format!("its encoder was used with {}, not {}", json!(own.spec), json!(other.spec)))
            }
            _ => Ok(()),
        }
    }
}

impl PartRecord {
    /// The record of a part that is whole and belongs to this index.
    pub fn read(index: &Path, manifest: &Manifest, number: u64) -> Result<Self> {
        let folder = part_folder(index, number);
        let record: Self = read_json(&folder.join(PART_RECORD))?;
        if (&record.build, record.number) != (&manifest.build_id(), number) {
            return Err(refused(&folder, "it was built from another corpus, or with other settings"));
        }
        let is_whole =
            |(name, size): (&String, &u64)| fs::metadata(folder.join(name)).is_ok_and(|file| file.len() == *size);
        match record.files.iter().find(|&file| !is_whole(file)) {
            Some((name, _)) => {
                Err(refused(&folder, format!("{name} is missing or cut short. Delete this part and build again")))
            }
            None => Ok(record),
        }
    }
}
