//! Runs' curves and trajectories, as one page that needs no network.

mod groups;
mod page;

use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_core::recipe::Recipe;
use forage_data::{DataError, read_text};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::page::Page;
use crate::read::{count_lines, for_each_line};

const MANIFEST: &str = "manifest.json";
/// Training's trajectories, and the held-out ones.
const EPISODE_FILES: [&str; 2] = ["trajectories.jsonl", "responses.jsonl"];
pub const MOST_TRAJECTORIES: u64 = 120_000;
/// A comparison puts its runs four deep, and may itself lie in a folder of comparisons.
const DEEPEST_RUN: usize = 8;

pub fn write_into(folder: &Path) -> Result<(), Failure> {
    write(&[folder.to_owned()], &folder.join("report.html"), MOST_TRAJECTORIES)
}

pub fn write(folders: &[PathBuf], out: &Path, most: u64) -> Result<(), Failure> {
    let mut runs = Vec::new();
    for folder in folders {
        match find_runs(folder, DEEPEST_RUN)? {
            found if found.is_empty() => return Err(DataError::in_file(folder, "it holds no run").into()),
            found => runs.extend(found),
        }
    }
    let files = runs.iter().flat_map(|run| EPISODE_FILES.map(|file| run.join(file)));
    let total = files.map(|file| count_lines(&file)).sum::<Result<usize, _>>()?;
    let (mut page, stride) = (Page::default(), total.div_ceil(most as usize).max(1));
    let described = runs.iter().zip(names(&runs)).map(|(run, name)| describe(run, &name, stride, &mut page));
    let overview = json!({"runs": described.collect::<Result<Vec<_>, _>>()?, "stride": stride});
    write_file(out, page.finish(&overview)?.as_bytes())
}

fn find_runs(folder: &Path, depth: usize) -> Result<Vec<PathBuf>, DataError> {
    if folder.join(MANIFEST).is_file() {
        return Ok(vec![folder.to_owned()]);
    }
    let entries = folder.read_dir().map_err(|cause| DataError::in_file(folder, cause))?;
    let mut inner =
        Vec::from_iter(entries.flatten().map(|entry| entry.path()).filter(|path| depth > 0 && path.is_dir()));
    inner.sort();
    Ok(inner.iter().map(|path| find_runs(path, depth - 1)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// Each path without what they all begin with.
fn names(runs: &[PathBuf]) -> Vec<String> {
    let runs = Vec::from_iter(runs.iter().map(|run| std::path::absolute(run).unwrap_or_else(|_| run.clone())));
    let is_shared = |folder: &&Path| runs.iter().all(|run| run.starts_with(folder));
    let shared = runs.first().and_then(|run| run.ancestors().skip(1).find(is_shared)).unwrap_or(Path::new(""));
    runs.iter().map(|run| run.strip_prefix(shared).unwrap_or(run).display().to_string()).collect()
}

fn describe(run: &Path, name: &str, stride: usize, page: &mut Page) -> Result<Value, Failure> {
    #[derive(Deserialize)]
    struct Manifest {
        recipe: Recipe,
    }
    let path = run.join(MANIFEST);
    let Manifest { recipe } =
        serde_json::from_str(&read_text(&path)?).map_err(|cause| DataError::in_file(&path, cause))?;
    let lines = |file: &str| {
        let mut lines = Vec::<Map<String, Value>>::new();
        for_each_line(&run.join(file), |line| {
            lines.push(line);
            Ok(())
        })
        .map(|()| lines)
    };
    let [training, held_out] = EPISODE_FILES.map(|file| groups::pack(&run.join(file), stride, page));
    Ok(json!({
        "name": name,
        // A folder's path would tell a reader of the page more than they need.
        "model": if recipe.model.name.starts_with('/') { recipe.model.name.rsplit('/').next() } else { Some(&*recipe.model.name) },
        "algorithm": recipe.train.algorithm,
        "seed": recipe.seed,
        "tags": recipe.tags,
        "parts": Vec::from_iter(recipe.rewards.iter().map(|term| term.metric())),
        "steps": lines("metrics.jsonl")?,
        "evals": lines("eval.jsonl")?,
        "training": training?,
        "held_out": held_out?,
    }))
}
