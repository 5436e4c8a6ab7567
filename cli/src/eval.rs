//! `forage eval`: a job that makes no update.

use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
use forage_common::settings::{of_policy, with_flags};
use forage_core::recipe::{Recipe, Use};
use forage_roles::{embedded, intake};
use serde_json::json;

use crate::summary::metrics_table;

#[derive(clap::Args)]
pub struct Arguments {
    /// A finished run's folder, to evaluate what it trained, or a TOML recipe, to evaluate its model as it is
    #[arg(value_name = "RUN|RECIPE")]
    source: PathBuf,
    /// Short for --set data.eval=FILE
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// Override a recipe key, such as eval.judge.model=NAME
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Keep the answers and scores in this folder. Given again, the evaluation resumes
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let recipe = load(&arguments.source, with_flags(&arguments.set, &[("data.eval", arguments.data.as_deref())]))?;
    let scratch = tempfile::tempdir().map_err(Failure::run)?;
    let out = arguments.out.as_deref().unwrap_or(scratch.path());
    let history = embedded::run(intake::for_this_machine(recipe, progress).await?, out, progress).await?;
    let line = history.evals.last().ok_or_else(|| Failure::run("nothing was evaluated"))?;
    print(if arguments.json { json!(line).to_string() } else { metrics_table(&line.summary) });
    Ok(())
}

/// Every row is evaluated unless the overrides say otherwise: a recipe's limit is there to keep training quick.
fn load(source: &Path, overrides: Vec<String>) -> Result<Recipe, Failure> {
    let recipe = of_policy(source, &[vec!["eval.limit=".into()], overrides].concat(), Use::Evaluation)?;
    if recipe.evaluates() {
        Ok(recipe)
    } else {
        Err(Failure::input("eval.limit is 0, which leaves nothing to evaluate"))
    }
}
