//! One repository of the hub, and its folder in the cache.
//!
//! | path in the folder | holds |
//! | --- | --- |
//! | `blobs/ETAG` | a file's content |
//! | `snapshots/COMMIT/FILE` | a link to the blob of that file at that commit |
//! | `refs/REVISION` | the commit that a branch or a tag named when it was fetched |

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use forage_core::root_cause;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Method, Response};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::Cause;
use crate::names::is_safe_segment;
use crate::{environment, http};

/// What a repository holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Model,
    Dataset,
}

/// One revision of a model or a data set on the hub.
pub struct Repo {
    /// `OWNER/NAME` for a model, and `datasets/OWNER/NAME` for a data set.
    url_path: String,
    /// A branch, a tag or a commit.
    revision: String,
    cache_folder: PathBuf,
}

impl Repo {
    /// Checks the id `name`, which is `NAME` or `OWNER/NAME`, and the revision. It makes no request.
    pub fn new(kind: Kind, name: &str, revision: &str) -> Result<Self, Cause> {
        let is_valid_name = name.split('/').count() <= 2 && name.split('/').all(is_safe_segment);
        let is_valid_revision = revision.split('/').all(is_safe_segment);
        if !is_valid_name || !is_valid_revision {
            return Err("that is not a hub id and revision".into());
        }
        let url_path = match kind {
            Kind::Model => name.to_owned(),
            Kind::Dataset => format!("datasets/{name}"),
        };
        let folder_prefix = match kind {
            Kind::Model => "models",
            Kind::Dataset => "datasets",
        };
        let cache_folder = environment::cache_folder().join(format!("{folder_prefix}--{}", name.replace('/', "--")));
        Ok(Self { url_path, revision: revision.to_owned(), cache_folder })
    }

    /// The folder that holds the cached files of a commit.
    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.cache_folder.join("snapshots").join(commit)
    }

    /// The commit that the cache has for the revision, if any.
    pub fn cached_commit(&self) -> Option<String> {
        if let Ok(commit) = fs::read_to_string(self.ref_path()) {
            return Some(commit.trim().to_owned());
        }
        // A revision that is itself a commit needs no ref.
        if self.snapshot(&self.revision).is_dir() {
            return Some(self.revision.clone());
        }
        None
    }

    /// Records in the cache that the revision names `commit`.
    pub fn remember(&self, commit: &str) -> io::Result<()> {
        let path = self.ref_path();
        let mut file = NamedTempFile::new_in(create_parent(&path)?)?;
        file.write_all(commit.as_bytes())?;
        file.persist(path)?;
        Ok(())
    }

    /// Asks the hub which commit the revision names now. `file` is any file that the repository has.
    pub async fn latest_commit(&self, file: &str) -> Result<String, Cause> {
        let url_path = self.file_url_path(&self.revision.replace('/', "%2F"), file);
        let metadata = http::request(Method::HEAD, &url_path).await?.ok_or("the hub does not have it")?;
        let commit = http::commit(&metadata).ok_or("the hub named no commit")?;
        Ok(commit)
    }

    /// Puts a file in the commit's snapshot, and downloads it if needed. Returns false if the hub has no such file.
    pub async fn fetch(&self, commit: &str, file: &str) -> Result<bool, Cause> {
        if self.snapshot(commit).join(file).is_file() {
            return Ok(true);
        }
        let url_path = self.file_url_path(commit, file);
        let Some(metadata) = http::request(Method::HEAD, &url_path).await? else { return Ok(false) };
        let etag = http::etag(&metadata).ok_or("the hub sent no ETag")?;

        // The blob is there already if another commit has the same content.
        let blob = self.cache_folder.join("blobs").join(&etag);
        if !blob.is_file() {
            let Some(response) = http::request(Method::GET, &url_path).await? else { return Ok(false) };
            let label = format!("{}/{file}", self.url_path);
            download_blob(response, &blob, &etag, &label).await?;
        }
        self.link_to_blob(commit, file, &etag)?;
        Ok(true)
    }

    fn link_to_blob(&self, commit: &str, file: &str, etag: &str) -> io::Result<()> {
        let link = self.snapshot(commit).join(file);
        create_parent(&link)?;
        // The link is relative. It climbs out of the file's own folders, and then out of `snapshots/COMMIT`.
        let levels_up = file.matches('/').count() + 2;
        let target = Path::new(&"../".repeat(levels_up)).join("blobs").join(etag);
        match std::os::unix::fs::symlink(target, link) {
            // Another process may have fetched the same file meanwhile.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    fn ref_path(&self) -> PathBuf {
        self.cache_folder.join("refs").join(&self.revision)
    }

    fn file_url_path(&self, revision: &str, file: &str) -> String {
        format!("{}/resolve/{revision}/{file}", self.url_path)
    }
}

/// Saves a response's body as `blob`, which appears only once it is whole. `label` names the file in messages.
async fn download_blob(mut response: Response, blob: &Path, etag: &str, label: &str) -> Result<(), Cause> {
    let style = ProgressStyle::with_template("{msg} [{bar:24}] {bytes}/{total_bytes}")?.progress_chars("=> ");
    let total_bytes = response.content_length().unwrap_or(0);
    let progress = ProgressBar::new(total_bytes).with_style(style).with_message(label.to_owned());

    let mut partial = NamedTempFile::new_in(create_parent(blob)?)?;
    let mut hasher = Sha256::new();
    let broke_off = |error: reqwest::Error| format!("{label} broke off: {}", root_cause(&error));
    while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
        partial.write_all(&chunk)?;
        hasher.update(&chunk);
        progress.inc(chunk.len() as u64);
    }
    progress.finish_and_clear();

    // A large file's ETag is its SHA-256. A small file's is its shorter Git hash, which is not checked.
    let checksum = hex::encode(hasher.finalize());
    let etag_is_sha256 = etag.len() == checksum.len();
    if etag_is_sha256 && etag != checksum {
        return Err(format!("{label} does not match its checksum").into());
    }
    partial.as_file().sync_all()?;
    partial.persist(blob)?;
    Ok(())
}

/// Creates the folder that holds `path`, and returns it.
fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent)?;
    Ok(parent)
}
