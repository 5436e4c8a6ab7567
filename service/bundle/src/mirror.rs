//! Keeps a local copy of a bundle up to date, by downloading patches where it can.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use forage_core::task::Artifact;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::Status;

use crate::artifacts::{Artifacts, Checksum, checksum_mismatch};
use crate::listing::{Entry, Listing, Patch};
use crate::patch;
use crate::scratch::{self, LocalFile};

const MAX_CONCURRENT_FILES: usize = 4;

/// A bundle's files, on the local disk.
#[derive(Default)]
pub struct Mirror {
    files: BTreeMap<String, LocalFile>,
}

impl Mirror {
    /// Updates the files to the version that `listing` describes, and returns how many bytes were downloaded.
    pub async fn sync(&mut self, artifacts: &Artifacts, listing: &Artifact) -> Result<u64, Status> {
        let entries = Listing::parse(&artifacts.download(listing).await?)?.files;
        let mut old_files = std::mem::take(&mut self.files);
        let start_sync = |(name, entry): (String, Entry)| {
            let old_file = old_files.remove(&name);
            sync_file(artifacts.clone(), name, entry, old_file)
        };
        let mut synced_files = stream::iter(entries).map(start_sync).buffer_unordered(MAX_CONCURRENT_FILES);

        let mut downloaded_bytes = listing.bytes;
        while let Some(synced) = synced_files.try_next().await? {
            downloaded_bytes += synced.downloaded_bytes;
            self.files.insert(synced.name, synced.local);
        }
        Ok(downloaded_bytes)
    }

    /// The checksum of the file called `name`, if the bundle has one.
    pub fn content(&self, name: &str) -> Option<&Artifact> {
        self.files.get(name).map(|local| &local.content)
    }

    /// The safetensors files, with their names. A later sync writes new files, so it does not change these.
    pub fn tensor_files(&self) -> Result<Vec<(File, PathBuf)>, Status> {
        let mut tensor_files = Vec::new();
        for (name, local) in &self.files {
            if name.ends_with(".safetensors") {
                let file = local.file.try_clone().map_err(scratch::failure)?;
                tensor_files.push((file, name.into()));
            }
        }
        Ok(tensor_files)
    }
}

struct SyncedFile {
    name: String,
    local: LocalFile,
    downloaded_bytes: u64,
}

/// Builds the file that `entry` describes. It starts from `old_file` if the patches allow, or else from the full copy.
async fn sync_file(
    artifacts: Artifacts,
    name: String,
    entry: Entry,
    old_file: Option<LocalFile>,
) -> Result<SyncedFile, Status> {
    let patchable_file = old_file.filter(|old| entry.patches_from(&old.content).is_some());
    let start = match &patchable_file {
        Some(old) => &old.content,
        None => &entry.copy,
    };
    let patches = entry.patches_from(start).ok_or_else(|| checksum_mismatch(&entry.content))?;

    let mut downloaded_bytes = 0;
    let mut file = match patchable_file {
        Some(old) => old.file,
        None => {
            downloaded_bytes += entry.copy.bytes;
            artifacts.download_into(&entry.copy, tempfile::tempfile).await?
        }
    };
    for (index, step) in patches.iter().enumerate() {
        let expected = match patches.get(index + 1) {
            Some(next_step) => &next_step.base,
            None => &entry.content,
        };
        file = download_and_apply(&artifacts, step, file, expected).await?;
        downloaded_bytes += step.patch.bytes;
    }
    Ok(SyncedFile { name, local: LocalFile { content: entry.content, file }, downloaded_bytes })
}

/// Returns the patched file, after checking it against `expected`.
async fn download_and_apply(
    artifacts: &Artifacts,
    step: &Patch,
    old: File,
    expected: &Artifact,
) -> Result<File, Status> {
    let patch_bytes = artifacts.download(&step.patch).await?;
    let base = step.base.clone();
    let (new, checksum) = scratch::run_blocking(move || apply_to_new_file(&base, &old, &patch_bytes)).await?;
    checksum.verify(expected)?;
    Ok(new)
}

fn apply_to_new_file(base: &Artifact, old: &File, patch_bytes: &[u8]) -> io::Result<(File, Checksum)> {
    let mut new = tempfile::tempfile()?;
    let mut checksum = Checksum::default();
    patch::apply(base, scratch::rewound(old)?, patch_bytes, |chunk| {
        checksum.update(chunk);
        new.write_all(chunk)
    })?;
    Ok((new, checksum))
}
