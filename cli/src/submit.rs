//! `forage submit`.

use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
use forage_core::recipe::Use;
use forage_data::RecipeSource;
use forage_job_client::{Connection, submit};
use forage_proto::v1::branch::Checkpoint;
use forage_proto::v1::{Branch, SubmitJobRequest};
use forage_service::random_id;

use crate::job;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML recipe. The files that it names are uploaded, if they are on this machine
    recipe: PathBuf,
    /// Override a recipe key, such as train.steps=20
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// [default: the recipe's]
    #[arg(long)]
    name: Option<String>,
    /// Submitting again with the same id gives the same job, and not a second one
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Start from another job's checkpoint: its newest, its best, or that of a step
    #[arg(long, value_name = "JOB[@best|@STEP]", value_parser = parse_branch)]
    from: Option<Branch>,
    /// Only evaluate on data.eval, and train nothing
    #[arg(long)]
    eval: bool,
    /// Print the job's id and return at once
    #[arg(long, conflicts_with = "out")]
    no_wait: bool,
    /// Write the results to this folder as they come
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

fn parse_branch(text: &str) -> Result<Branch, &'static str> {
    let (job_id, checkpoint) = match text.split_once('@') {
        None => (text, None),
        Some((job, "best")) => (job, Some(Checkpoint::Best(true))),
        Some((job, step)) => {
            (job, Some(Checkpoint::Step(step.parse().map_err(|_| "expected best or a step after @")?)))
        }
    };
    Ok(Branch { job_id: job_id.to_owned(), checkpoint })
}

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let Arguments { recipe: path, set, name, request_id, from: branch, eval, no_wait, out, connection } = arguments;
    let recipe = match eval {
        // As in `forage eval`, every row counts unless an override says otherwise.
        true => RecipeSource::Toml(&path)
            .load(&[vec!["eval.limit=".into()], set].concat(), Use::Evaluation)?
            .without_training(),
        false => RecipeSource::Toml(&path).load(&set, Use::Training)?,
    };
    let client = connection.client()?;
    let request = SubmitJobRequest {
        request_id: request_id.unwrap_or_else(|| random_id(16)),
        name: name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into()),
        branch,
        evaluate_only: eval,
        ..SubmitJobRequest::default()
    };
    let id = submit(&client, &recipe, request, progress).await?;
    print(&id);
    if no_wait { Ok(()) } else { job::watch(&client, &id, out.as_deref(), progress).await }
}
