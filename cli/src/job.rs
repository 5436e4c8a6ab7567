//! `forage job`.

use std::path::{Path, PathBuf};

use chrono::DateTime;
use forage_common::failure::Failure;
use forage_common::output::{print, table};
use forage_common::progress::Progress;
use forage_job_client::state::state_name;
use forage_job_client::watch::{self, Pulled, follow};
use forage_job_client::{Client, Connection};
use forage_proto::v1::Job;
use serde_json::{Value, json};

use crate::summary;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,
    #[arg(short, long, default_value = "table", global = true)]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List your jobs, newest first
    List,
    /// Show a job, its checkpoints, and why it is waiting
    Show { id: String },
    /// Follow a job, and exit with its result
    Watch {
        id: String,
        /// Write the results to this folder as they come
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Write a job's results so far to a folder
    Pull {
        id: String,
        /// [default: runs/ and the job's id]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Free a job's workers until it is resumed
    Pause { id: String },
    /// Queue a paused or failed job again
    Resume { id: String },
    /// End a job for good, and keep its results
    Cancel { id: String },
    /// End a job, and delete its data and results
    Delete { id: String },
}

pub async fn run(Arguments { verb, output, connection }: Arguments, progress: &Progress) -> Result<(), Failure> {
    let client = connection.client()?;
    let job = match verb {
        Verb::List => return list(&client, output).await,
        Verb::Watch { id, out } => return watch(&client, &id, out.as_deref(), progress).await,
        Verb::Pull { id, out } => return pull(&client, &id, out, progress).await,
        Verb::Show { id } => client.get(&id).await?,
        Verb::Pause { id } => client.pause(&id).await?,
        Verb::Resume { id } => client.resume(&id).await?,
        Verb::Cancel { id } => client.cancel(&id).await?,
        Verb::Delete { id } => {
            client.delete(&id).await?;
            print(if output == Format::Json {
                json!({"id": id, "state": "deleted"}).to_string()
            } else {
                format!("Deleted {id}")
            });
            return Ok(());
        }
    };
    let job = describe(&job);
    let fields = job.as_object().into_iter().flatten().map(|(name, value)| vec![name.clone(), cell(value)]);
    print(if output == Format::Json { format!("{job:#}") } else { table(&[], fields) });
    Ok(())
}

fn describe(job: &Job) -> Value {
    let step = |version: u32| version.checked_sub(job.warm_start_steps);
    json!({
        "id": job.id,
        "name": job.name,
        "owner": job.owner,
        "state": state_name(job),
        "reason": Some(&job.reason).filter(|reason| !reason.is_empty()),
        "model": job.model,
        "submitted": DateTime::from_timestamp(job.submitted_at as i64, 0).map(|time| time.format("%FT%TZ").to_string()),
        "step": step(job.version).unwrap_or(0),
        "steps": step(job.final_version),
        "checkpoint_steps": job.checkpoints.iter().filter_map(|weights| step(weights.version)).collect::<Vec<_>>(),
        "best_step": job.best.as_ref().and_then(|weights| step(weights.version)),
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

async fn list(client: &Client, output: Format) -> Result<(), Failure> {
    let jobs: Vec<Value> = client.list().await?.iter().map(describe).collect();
    let columns = ["ID", "NAME", "OWNER", "STATE", "STEP", "STEPS", "SUBMITTED", "REASON"];
    let rows = jobs.iter().map(|job| columns.iter().map(|column| cell(&job[column.to_lowercase()])).collect());
    print(if output == Format::Json { format!("{:#}", json!(jobs)) } else { table(&columns, rows) });
    Ok(())
}

pub async fn watch(client: &Client, id: &str, out: Option<&Path>, progress: &Progress) -> Result<(), Failure> {
    let history = follow(client, id, out, progress).await?;
    match out {
        Some(out) => print(summary::render(&history, out)),
        None => progress.say(&format!("Finished. Get the results with: forage job pull {id}")),
    }
    Ok(())
}

async fn pull(client: &Client, id: &str, out: Option<PathBuf>, progress: &Progress) -> Result<(), Failure> {
    let Pulled { job, history, out } = watch::pull(client, id, out, progress).await?;
    print(format!(
        "The job is {}. Wrote {} steps and {} evaluations to {}",
        state_name(&job),
        history.steps.len(),
        history.evals.len(),
        out.display()
    ));
    Ok(())
}
