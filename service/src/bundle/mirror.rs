//! The receiving side of bundles.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use forage_core::task::Artifact;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::Status;

use super::{Entry, Listing, Patch, from_start, local_failure, patch};
use crate::artifacts::{Artifacts, Checksum, damaged};

const FILES_AT_ONCE: usize = 4;

/// A bundle's files, on the local disk.
#[derive(Default)]
pub struct Mirror(BTreeMap<String, (Artifact, File)>);

impl Mirror {
    /// Catches up with the bundle that `listing` names, and returns how many bytes that took.
    pub async fn sync(&mut self, artifacts: &Artifacts, listing: &Artifact) -> Result<u64, Status> {
        let (files, mut held) =
            (Listing::parse(&artifacts.download(listing).await?)?.files, std::mem::take(&mut self.0));
        let catch_up = |(name, entry): (String, Entry)| {
            let (own, artifacts) = (held.remove(&name), artifacts.clone());
            async move { catch_up(&artifacts, own, &entry).await.map(|(file, bytes)| (name, (entry.content, file), bytes)) }
        };
        let (mut fresh, mut downloaded) =
            (stream::iter(files).map(catch_up).buffer_unordered(FILES_AT_ONCE), listing.bytes);
        while let Some((name, file, bytes)) = fresh.try_next().await? {
            self.0.insert(name, file);
            downloaded += bytes;
        }
        Ok(downloaded)
    }

    pub fn content(&self, name: &str) -> Option<&Artifact> {
        self.0.get(name).map(|(content, _)| content)
    }

    /// The safetensors files, with their names. They keep their content whatever is synced later.
    pub fn tensor_files(&self) -> Result<Vec<(File, PathBuf)>, Status> {
        let files = self.0.iter().filter(|(name, _)| name.ends_with(".safetensors"));
        files.map(|(name, (_, file))| Ok((file.try_clone().map_err(local_failure)?, name.into()))).collect()
    }
}

async fn catch_up(artifacts: &Artifacts, held: Option<(Artifact, File)>, entry: &Entry) -> Result<(File, u64), Status> {
    let (patches, mut file, mut downloaded) =
        match held.and_then(|(held, file)| Some((entry.patches_from(&held)?, file))) {
            Some((patches, file)) => (patches, file, 0),
            None => {
                let patches = entry.patches_from(&entry.copy).ok_or_else(|| damaged(&entry.content))?;
                (patches, artifacts.download_into(&entry.copy, tempfile::tempfile).await?, entry.copy.bytes)
            }
        };
    let results = patches.iter().skip(1).map(|next| &next.base).chain([&entry.content]);
    for (Patch { base, patch }, result) in patches.iter().cloned().zip(results.collect::<Vec<_>>()) {
        let (bytes, checksum);
        bytes = artifacts.download(&patch).await?;
        let patching = tokio::task::spawn_blocking(move || patched(&base, &file, &bytes));
        (file, checksum) = patching.await.map_err(local_failure)?.map_err(local_failure)?;
        checksum.verify(result)?;
        downloaded += patch.bytes;
    }
    Ok((file, downloaded))
}

fn patched(base: &Artifact, old: &File, bytes: &[u8]) -> io::Result<(File, Checksum)> {
    let (mut new, mut checksum) = (tempfile::tempfile()?, Checksum::default());
    patch::apply(base, from_start(old)?, bytes, |chunk| {
        checksum.update(chunk);
        new.write_all(chunk)
    })?;
    Ok((new, checksum))
}
