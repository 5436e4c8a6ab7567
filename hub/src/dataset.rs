//! Turns the `hf://` address of a data set's file into a local path.

use std::path::{Path, PathBuf};

use crate::error::Cause;
use crate::names::check_file_name;
use crate::repo::{Kind, Repo};

/// Returns the local copy of `hf://datasets/OWNER/NAME[@REVISION]/FILE`, and downloads it if it is not in the cache.
///
/// Any other path is local already, and is returned unchanged.
pub async fn locate(path: &Path) -> Result<PathBuf, Cause> {
    let Some(address) = path.to_str().and_then(|text| text.strip_prefix("hf://")) else {
        return Ok(path.to_owned());
    };
    let (repo, file) = parse_address(address)?;

    // All files of a data set come from one commit. Moving to a newer one would hide the files that are already cached.
    let commit = match repo.cached_commit() {
        Some(commit) => {
            let cached = repo.snapshot(&commit).join(file);
            if cached.is_file() {
                return Ok(cached);
            }
            commit
        }
        None => repo.latest_commit(file).await?,
    };

    let found = repo.fetch(&commit, file).await?;
    if !found {
        return Err(format!("the data set has no such file at commit {commit}").into());
    }
    repo.remember(&commit)?;
    Ok(repo.snapshot(&commit).join(file))
}

/// Splits `datasets/OWNER/NAME[@REVISION]/FILE` into the repository and the file's path in it.
fn parse_address(address: &str) -> Result<(Repo, &str), Cause> {
    let segments: Vec<&str> = address.splitn(4, '/').collect();
    let ["datasets", owner, name_and_revision, file] = segments[..] else {
        return Err("expected hf://datasets/OWNER/NAME/FILE".into());
    };
    let (name, revision) = name_and_revision.split_once('@').unwrap_or((name_and_revision, "main"));
    // A slash in a revision, as in `refs/convert/parquet`, is written as %2F in an address.
    let revision = revision.replace("%2F", "/");
    let repo = Repo::new(Kind::Dataset, &format!("{owner}/{name}"), &revision)?;
    check_file_name(file)?;
    Ok((repo, file))
}
