//! Writes the report: runs' curves and trajectories, as one HTML page that needs no network.
//!
//! The page holds its data in compressed blocks, and draws itself with the scripts in this folder. The *overview* block
//! has each run's settings and curves, and the numbers of the blocks that index its trajectories.

mod groups;
mod page;
mod runs;

use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_core::recipe::Recipe;
use forage_core::reward::Reward;
use serde_json::{Map, Value, json};

use self::page::Page;
use crate::jsonl::{count_lines, read_lines};

/// The default limit on the number of trajectories in a report.
pub const MOST_TRAJECTORIES: u64 = 120_000;

const TRAINING_TRAJECTORIES: &str = "trajectories.jsonl";
const HELD_OUT_TRAJECTORIES: &str = "responses.jsonl";

/// Writes the report of the run in `folder` to that folder's report.html.
pub fn write_into(folder: &Path) -> Result<(), Failure> {
    write(&[folder.to_owned()], &folder.join("report.html"), MOST_TRAJECTORIES)
}

/// Writes one report of all the runs in or below `folders` to the file `out`.
///
/// If the runs have more than `max_trajectories`, the report keeps evenly spaced groups of them.
pub fn write(folders: &[PathBuf], out: &Path, max_trajectories: u64) -> Result<(), Failure> {
    let run_folders = runs::find_all(folders)?;
    let names = runs::short_names(&run_folders);
    let stride = group_stride(&run_folders, max_trajectories)?;

    let mut page = Page::default();
    let mut run_overviews = Vec::new();
    for (folder, name) in run_folders.iter().zip(&names) {
        run_overviews.push(add_run(&mut page, folder, name, stride)?);
    }
    let html = page.finish(&json!({"runs": run_overviews, "stride": stride}))?;
    write_file(out, html.as_bytes())
}

/// The smallest N for which keeping every Nth group leaves about `max_trajectories` or fewer.
fn group_stride(run_folders: &[PathBuf], max_trajectories: u64) -> Result<usize, Failure> {
    let mut total = 0;
    for folder in run_folders {
        total += count_lines(&folder.join(TRAINING_TRAJECTORIES))?;
        total += count_lines(&folder.join(HELD_OUT_TRAJECTORIES))?;
    }
    Ok(total.div_ceil(max_trajectories as usize).max(1))
}

/// Adds a run's trajectories to the page, and returns the run's entry in the overview.
fn add_run(page: &mut Page, folder: &Path, name: &str, stride: usize) -> Result<Value, Failure> {
    let recipe = runs::read_recipe(folder)?;
    let reward_parts: Vec<String> = recipe.rewards.iter().map(Reward::metric).collect();
    let steps: Vec<Map<String, Value>> = read_lines(&folder.join("metrics.jsonl"))?;
    let evals: Vec<Map<String, Value>> = read_lines(&folder.join("eval.jsonl"))?;
    let training_index = groups::pack(&folder.join(TRAINING_TRAJECTORIES), stride, page)?;
    let held_out_index = groups::pack(&folder.join(HELD_OUT_TRAJECTORIES), stride, page)?;
    Ok(json!({
        "name": name,
        "model": model_label(&recipe),
        "algorithm": recipe.train.algorithm,
        "seed": recipe.seed,
        "tags": recipe.tags,
        "parts": reward_parts,
        "steps": steps,
        "evals": evals,
        "training": training_index,
        "held_out": held_out_index,
    }))
}

/// A model's hub id, or the last part of its absolute path. A report may be shared, so it leaves out local folders.
fn model_label(recipe: &Recipe) -> &str {
    let name = &recipe.model.name;
    match name.rsplit_once('/') {
        Some((_, last_part)) if name.starts_with('/') => last_part,
        _ => name,
    }
}
