//! Uploads one version of a bundle after another, as patches where that saves bytes.

use std::collections::BTreeMap;
use std::fs::File;

use forage_core::task::Artifact;
use tonic::Status;

use crate::artifacts::Artifacts;
use crate::listing::{Entry, Listing, Patch};
use crate::{patch, scratch};

/// After this many patches a full copy is stored again, which bounds the work of a reader that starts late.
const MAX_PATCHES: usize = 16;

/// Publishes successive versions of the same files.
///
/// A version refers to artifacts of the version before it, so those must still be in the store when it is made.
pub struct Publisher {
    artifacts: Artifacts,
    makes_patches: bool,
    entries: BTreeMap<String, Entry>,
    /// The latest bytes of each file, against which the next patch is made. Empty unless `makes_patches` is set.
    latest_files: BTreeMap<String, File>,
}

impl Publisher {
    /// Without `makes_patches`, every file that changes is uploaded whole.
    pub fn new(artifacts: Artifacts, makes_patches: bool) -> Self {
        Self { artifacts, makes_patches, entries: BTreeMap::new(), latest_files: BTreeMap::new() }
    }

    /// Forgets the earlier versions, so that the next one is uploaded as full copies.
    pub fn forget(&mut self) {
        self.entries.clear();
        self.latest_files.clear();
    }

    /// Uploads the next version of the file called `name`. With `whole`, a full copy is stored beside any patch.
    ///
    /// Returns how many bytes a reader that has the previous version must download.
    pub async fn put(&mut self, name: &str, bytes: Vec<u8>, whole: bool) -> Result<u64, Status> {
        let content = Artifact::of(&bytes);
        let previous = self.entries.remove(name);
        let has_changed = previous.as_ref().is_none_or(|previous| previous.content != content);

        let patch = match &previous {
            Some(previous) if has_changed => self.upload_patch(name, &previous.content, &bytes).await?,
            _ => None,
        };
        let download_bytes = match &patch {
            Some(step) => step.patch.bytes,
            None if has_changed => content.bytes,
            None => 0,
        };
        if has_changed && self.makes_patches {
            self.latest_files.insert(name.to_owned(), scratch::write(&bytes)?);
        }

        let follows_from_previous = patch.is_some() || !has_changed;
        let can_keep_copy = |previous: &Entry| {
            let is_new_copy_due = whole || previous.patches.len() >= MAX_PATCHES;
            previous.copy == content || !is_new_copy_due
        };
        let mut entry = match previous {
            Some(previous) if follows_from_previous && can_keep_copy(&previous) => Entry { content, ..previous },
            _ => {
                self.artifacts.upload(&content, bytes.into()).await?;
                Entry::whole(content)
            }
        };
        if let Some(step) = patch {
            entry.patches.push(step);
        }
        self.entries.insert(name.to_owned(), entry);
        Ok(download_bytes)
    }

    /// Uploads the patch from the file's latest version to `bytes`.
    ///
    /// Returns `None` if no patch can be made, or if it would not be under half the file's size.
    async fn upload_patch(&self, name: &str, base: &Artifact, bytes: &[u8]) -> Result<Option<Patch>, Status> {
        let Some(old) = self.latest_files.get(name) else { return Ok(None) };
        let old = scratch::rewound(old).map_err(scratch::failure)?;
        let Some(patch_bytes) = patch::diff(base, old, bytes).map_err(scratch::failure)? else { return Ok(None) };
        if patch_bytes.len() >= bytes.len() / 2 {
            return Ok(None);
        }
        let patch = self.artifacts.put(patch_bytes).await?;
        Ok(Some(Patch { base: base.clone(), patch }))
    }

    /// The listing of the latest version of every file. The caller uploads it.
    pub fn listing(&self) -> Listing {
        Listing::new(self.entries.clone())
    }
}
