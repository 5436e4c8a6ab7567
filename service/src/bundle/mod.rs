//! Weights and checkpoints that are too large for memory: a listing of files, each an artifact of its own.
//!
//! A file is a stored copy and the patches since. Whoever holds an earlier state applies only what follows it, and a
//! late joiner starts from the copy. Every result is checked against the checksum of the whole file.

mod mirror;
pub mod patch;
mod publisher;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};

use forage_core::task::Artifact;
use serde::{Deserialize, Serialize};
use tonic::Status;

pub use self::mirror::Mirror;
pub use self::publisher::{Publisher, Spool};
use crate::wire::Wire;

const FORMAT: u32 = 1;

/// This is a stored format: add to it, and never change what is here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    format: u32,
    pub files: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub content: Artifact,
    /// The file as it was when it was last stored whole.
    pub copy: Artifact,
    /// Oldest first, and each leads to the base of the next. The first may be the one that led to the copy.
    pub patches: Vec<Patch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Patch {
    pub base: Artifact,
    pub patch: Artifact,
}

impl Entry {
    fn whole(content: Artifact) -> Self {
        Self { copy: content.clone(), content, patches: Vec::new() }
    }

    /// The patches that lead on from `held`, if it is a state that this file has been in.
    fn patches_from(&self, held: &Artifact) -> Option<&[Patch]> {
        let first = self.patches.iter().rposition(|patch| patch.base == *held);
        Some(&self.patches[if *held == self.content { self.patches.len() } else { first? }..])
    }
}

impl Listing {
    fn new(files: BTreeMap<String, Entry>) -> Self {
        Self { format: FORMAT, files }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Status> {
        let refuse = |cause: String| Status::failed_precondition(format!("a bundle's listing: {cause}"));
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(|cause| refuse(cause.to_string()))?;
        if json["format"] != FORMAT {
            return Err(refuse(format!(
                "it has format {}, and this version of Forage reads only {FORMAT}",
                json["format"]
            )));
        }
        let listing = Self::deserialize(json).map_err(|cause| refuse(cause.to_string()))?;
        // Names and checksums both end up in paths.
        Vec::<Artifact>::from_wire(listing.parts().to_wire())?;
        match listing.files.keys().find(|name| name.is_empty() || name.starts_with('.') || name.contains('/')) {
            Some(name) => Err(refuse(format!("{name:?} is not a file's name"))),
            None => Ok(listing),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into()
    }

    /// What must stay stored for this to be read.
    pub fn parts(&self) -> Vec<Artifact> {
        let of_file =
            |entry: &Entry| Vec::from_iter(entry.patches.iter().map(|each| &each.patch).chain([&entry.copy]).cloned());
        self.files.values().flat_map(of_file).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|entry| entry.content.bytes).sum()
    }
}

/// Local files have no name, so that a crash leaves nothing behind.
fn spill(content: &[u8]) -> Result<File, Status> {
    let mut file = tempfile::tempfile().map_err(local_failure)?;
    io::Write::write_all(&mut file, content).map_err(local_failure)?;
    Ok(file)
}

fn from_start(mut file: &File) -> io::Result<&File> {
    file.rewind().map(|()| file)
}

fn local_failure(cause: impl std::fmt::Display) -> Status {
    Status::resource_exhausted(format!("a working file in {}: {cause}", std::env::temp_dir().display()))
}
