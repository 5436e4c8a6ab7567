//! Downloads into the Hugging Face cache, in the layout that the Python client uses and under the same variables.
//!
//! The hf-hub crate is not used: 0.5 asks for metadata in a way that mirrors do not answer, and 1.0 ignores
//! `HF_HUB_OFFLINE` and `HF_HUB_DISABLE_XET`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use forage_core::root_cause;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, Response, StatusCode};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

pub type Cause = Box<dyn std::error::Error + Send + Sync>;

const SILENCE: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Model,
    Dataset,
}

pub struct Repo {
    /// As in its URL.
    name: String,
    revision: String,
    folder: PathBuf,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> PathBuf {
    let cache =
        || variable("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    variable("HF_HOME").map_or_else(|| cache().join("huggingface"), PathBuf::from)
}

/// Safe both in a URL and as a file's name.
fn is_word(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

pub(crate) fn check_file_name(file: &str) -> Result<(), Cause> {
    let is_plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['?', '#', '%', '\\']);
    if file.split('/').all(is_plain) {
        Ok(())
    } else {
        Err(format!("{file:?} is not the path of a file on the hub").into())
    }
}

fn header(response: &Response, name: &str) -> Option<String> {
    let value = response.headers().get(name)?.to_str().ok()?.trim_start_matches("W/").trim_matches('"');
    is_word(value).then(|| value.to_owned())
}

impl Repo {
    pub fn new(kind: Kind, name: &str, revision: &str) -> Result<Self, Cause> {
        if name.split('/').count() > 2 || !name.split('/').chain(revision.split('/')).all(is_word) {
            return Err("that is not a hub id and revision".into());
        }
        let cache = variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from);
        let (in_cache, in_url) = if kind == Kind::Model { ("models", "") } else { ("datasets", "datasets/") };
        let folder = cache.join(format!("{in_cache}--{}", name.replace('/', "--")));
        Ok(Self { name: format!("{in_url}{name}"), revision: revision.to_owned(), folder })
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn cached_commit(&self) -> Option<String> {
        let named = fs::read_to_string(self.folder.join("refs").join(&self.revision)).ok();
        named
            .map(|commit| commit.trim().to_owned())
            .or_else(|| self.snapshot(&self.revision).is_dir().then(|| self.revision.clone()))
    }

    pub fn remember(&self, commit: &str) -> io::Result<()> {
        let path = self.folder.join("refs").join(&self.revision);
        let mut file = NamedTempFile::new_in(make_parent(&path)?)?;
        file.write_all(commit.as_bytes())?;
        Ok(file.persist(path).map(drop)?)
    }

    /// The commit that the revision names now, found through one of its files.
    pub async fn latest_commit(&self, file: &str) -> Result<String, Cause> {
        let response = self.request(Method::HEAD, &self.revision.replace('/', "%2F"), file).await?;
        Ok(header(&response.ok_or("the hub does not have it")?, "x-repo-commit").ok_or("the hub named no commit")?)
    }

    /// Puts a file in the commit's snapshot. Returns false if the hub has no such file.
    pub async fn fetch(&self, commit: &str, file: &str) -> Result<bool, Cause> {
        let link = self.snapshot(commit).join(file);
        if link.is_file() {
            return Ok(true);
        }
        let Some(head) = self.request(Method::HEAD, commit, file).await? else { return Ok(false) };
        let etag = header(&head, "x-linked-etag").or_else(|| header(&head, "etag")).ok_or("the hub sent no ETag")?;
        let blob = self.folder.join("blobs").join(&etag);
        if !blob.is_file() {
            let Some(response) = self.request(Method::GET, commit, file).await? else { return Ok(false) };
            save(response, &blob, &etag, format!("{}/{file}", self.name)).await?;
        }
        make_parent(&link)?;
        let target = Path::new(&"../".repeat(file.split('/').count() + 1)).join("blobs").join(etag);
        match std::os::unix::fs::symlink(target, link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(true),
        }
    }

    async fn request(&self, method: Method, revision: &str, file: &str) -> Result<Option<Response>, Cause> {
        if variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
        {
            return Err("it is not in the cache while HF_HUB_OFFLINE is set".into());
        }
        // A file's metadata is in the hub's own reply, not in that of the storage it redirects to.
        let on_the_hub = Policy::custom(|hop| match hop.previous() {
            [first, rest @ ..] if rest.len() < MOST_REDIRECTS && first.host() == hop.url().host() => hop.follow(),
            _ => hop.stop(),
        });
        let redirects = if method == Method::HEAD { on_the_hub } else { Policy::limited(MOST_REDIRECTS) };
        let client =
            Client::builder().redirect(redirects).connect_timeout(SILENCE / 10).read_timeout(SILENCE).build()?;
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let mut request = client
            .request(method, format!("{}/{}/resolve/{revision}/{file}", endpoint.trim_end_matches('/'), self.name));
        if let Some(token) = variable("HF_TOKEN").or_else(|| fs::read_to_string(home().join("token")).ok()) {
            request = request.bearer_auth(token.trim());
        }
        let response =
            request.send().await.map_err(|error| format!("the hub cannot be reached: {}", root_cause(&error)))?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_client_error() => {
                Err(format!("the hub answered {status}: check the name, and HF_TOKEN if it is gated").into())
            }
            status if status.is_server_error() => Err(format!("the hub answered {status}").into()),
            _ => Ok(Some(response)),
        }
    }
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}

/// The blob appears only once it is whole. A large file's ETag is its SHA-256, which is checked.
async fn save(mut response: Response, blob: &Path, etag: &str, label: String) -> Result<(), Cause> {
    let style = ProgressStyle::with_template("{msg} [{bar:24}] {bytes}/{total_bytes}")?.progress_chars("=> ");
    let bar = ProgressBar::new(response.content_length().unwrap_or(0)).with_style(style).with_message(label.clone());
    let (mut partial, mut hasher) = (NamedTempFile::new_in(make_parent(blob)?)?, Sha256::new());
    while let Some(chunk) =
        response.chunk().await.map_err(|error| format!("{label} broke off: {}", root_cause(&error)))?
    {
        partial.write_all(&chunk)?;
        hasher.update(&chunk);
        bar.inc(chunk.len() as u64);
    }
    bar.finish_and_clear();
    let checksum = hex::encode(hasher.finalize());
    if etag.len() == checksum.len() && etag != checksum {
        return Err(format!("{label} does not match its checksum").into());
    }
    partial.as_file().sync_all()?;
    Ok(partial.persist(blob).map(drop)?)
}
