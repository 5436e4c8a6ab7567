//! The sending side of bundles.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use forage_core::task::Artifact;
use tonic::Status;

use super::{Entry, Listing, Patch, from_start, local_failure, patch, spill};
use crate::artifacts::Artifacts;

/// Bounds what a late joiner must apply.
const LONGEST_CHAIN: usize = 16;

/// Publishes one state of the same files after another. The last listing must still be stored when the next is made.
pub struct Publisher {
    artifacts: Artifacts,
    makes_patches: bool,
    entries: BTreeMap<String, Entry>,
    /// What the next patches are made against.
    contents: BTreeMap<String, File>,
}

impl Publisher {
    pub fn new(artifacts: Artifacts, makes_patches: bool) -> Self {
        Self { artifacts, makes_patches, entries: BTreeMap::new(), contents: BTreeMap::new() }
    }

    /// Starts again with full copies.
    pub fn forget(&mut self) {
        self.entries.clear();
        self.contents.clear();
    }

    /// Returns how many bytes it takes to catch up from the file's last state. With `whole`, a copy is stored too.
    pub async fn put(&mut self, name: &str, bytes: Vec<u8>, whole: bool) -> Result<u64, Status> {
        let (content, last) = (Artifact::of(&bytes), self.entries.remove(name));
        let is_changed = last.as_ref().is_none_or(|last| last.content != content);
        let patch = match last.as_ref().filter(|_| is_changed) {
            Some(last) => self.put_patch(name, &last.content, &bytes).await?,
            None => None,
        };
        let catching_up = patch.as_ref().map_or(u64::from(is_changed) * content.bytes, |each| each.patch.bytes);
        if is_changed && self.makes_patches {
            self.contents.insert(name.to_owned(), spill(&bytes)?);
        }
        let may_go_on = |last: &Entry| last.copy == content || (!whole && last.patches.len() < LONGEST_CHAIN);
        let mut entry = match last.filter(|last| (patch.is_some() || !is_changed) && may_go_on(last)) {
            Some(last) => Entry { content, ..last },
            None => self.artifacts.upload(&content, bytes.into()).await.map(|()| Entry::whole(content))?,
        };
        entry.patches.extend(patch);
        self.entries.insert(name.to_owned(), entry);
        Ok(catching_up)
    }

    /// `None` if a patch would not save half.
    async fn put_patch(&self, name: &str, base: &Artifact, bytes: &[u8]) -> Result<Option<Patch>, Status> {
        let Some(old) = self.contents.get(name) else { return Ok(None) };
        let patch = from_start(old).and_then(|old| patch::diff(base, old, bytes)).map_err(local_failure)?;
        let Some(patch) = patch.filter(|patch| patch.len() < bytes.len() / 2) else { return Ok(None) };
        let artifact = Artifact::of(&patch);
        self.artifacts.upload(&artifact, patch.into()).await?;
        Ok(Some(Patch { base: base.clone(), patch: artifact }))
    }

    pub fn listing(&self) -> Listing {
        Listing::new(self.entries.clone())
    }
}

/// A bundle that waits on the local disk, so that it can be uploaded in the background.
#[derive(Default)]
pub struct Spool(BTreeMap<String, (Artifact, File)>);

impl Spool {
    pub fn put(&mut self, name: String, bytes: &[u8]) -> Result<(), Status> {
        self.0.insert(name, (Artifact::of(bytes), spill(bytes)?));
        Ok(())
    }

    pub fn listing(&self) -> Listing {
        Listing::new(self.0.iter().map(|(name, (content, _))| (name.clone(), Entry::whole(content.clone()))).collect())
    }

    /// Uploads the files, but not their listing.
    pub async fn upload(self, artifacts: &Artifacts) -> Result<(), Status> {
        for (artifact, file) in self.0.into_values() {
            let read = move || {
                let mut bytes = Vec::new();
                from_start(&file)?.read_to_end(&mut bytes).map(|_| bytes)
            };
            let bytes = tokio::task::spawn_blocking(read).await.map_err(local_failure)?.map_err(local_failure)?;
            artifacts.upload(&artifact, bytes.into()).await?;
        }
        Ok(())
    }
}
