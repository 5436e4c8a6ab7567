//! Models and data sets from the Hugging Face hub.

mod repo;

use std::path::{Path, PathBuf};

pub use self::repo::{Cause, Kind, Repo};

/// The local copy of `hf://datasets/OWNER/NAME[@REVISION]/FILE`, fetched if it is not cached. Other paths are local.
pub async fn locate(path: &Path) -> Result<PathBuf, Cause> {
    let Some(address) = path.to_str().and_then(|text| text.strip_prefix("hf://")) else { return Ok(path.to_owned()) };
    let ["datasets", owner, name, file] = address.splitn(4, '/').collect::<Vec<_>>()[..] else {
        return Err("expected hf://datasets/OWNER/NAME/FILE".into());
    };
    let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
    let repo = Repo::new(Kind::Dataset, &format!("{owner}/{name}"), &revision.replace("%2F", "/"))?;
    repo::check_file_name(file)?;
    if let Some(cached) =
        repo.cached_commit().map(|commit| repo.snapshot(&commit).join(file)).filter(|path| path.is_file())
    {
        return Ok(cached);
    }
    // Files of one data set come from one commit, so that fetching another does not hide those already cached.
    let commit = match repo.cached_commit() {
        Some(commit) => commit,
        None => repo.latest_commit(file).await?,
    };
    if !repo.fetch(&commit, file).await? {
        return Err(format!("the data set has no such file at commit {commit}").into());
    }
    repo.remember(&commit)?;
    Ok(repo.snapshot(&commit).join(file))
}
