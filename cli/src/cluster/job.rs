//! `forage job`.

use std::path::{Path, PathBuf};

use chrono::DateTime;
use forage_core::job::JobSpec;
use forage_proto::v1::*;
use forage_service::wire::Wire;
use serde_json::{Value, json};

use super::{Client, Connection, Format, call};
use crate::failure::Failure;
use crate::output::{print, table};
use crate::progress::Progress;
use crate::results::{self, History, RunFolder, Watch, summary};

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
        Verb::Show { id } => call!(client, get_job, GetJobRequest { job_id: id.clone() }).await?.job,
        Verb::Pause { id } => call!(client, pause_job, PauseJobRequest { job_id: id.clone() }).await?.job,
        Verb::Resume { id } => call!(client, resume_job, ResumeJobRequest { job_id: id.clone() }).await?.job,
        Verb::Cancel { id } => call!(client, cancel_job, CancelJobRequest { job_id: id.clone() }).await?.job,
        Verb::Delete { id } => {
            call!(client, delete_job, DeleteJobRequest { job_id: id.clone() }).await?;
            print(if output == Format::Json {
                json!({"id": id, "state": "deleted"}).to_string()
            } else {
                format!("Deleted {id}")
            });
            return Ok(());
        }
    };
    let job = describe(&job.unwrap_or_default());
    let fields = job.as_object().into_iter().flatten().map(|(name, value)| vec![name.clone(), cell(value)]);
    print(if output == Format::Json { format!("{job:#}") } else { table(&[], fields) });
    Ok(())
}

pub fn state_name(job: &Job) -> String {
    job.state().as_str_name().trim_start_matches("JOB_STATE_").to_lowercase()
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
    let (mut jobs, mut page_token) = (Vec::new(), Some(String::new()));
    while let Some(token) = page_token {
        let page = call!(client, list_jobs, ListJobsRequest { page_size: 0, page_token: token.clone() }).await?;
        jobs.extend(page.jobs.iter().map(describe));
        page_token = Some(page.next_page_token).filter(|token| !token.is_empty());
    }
    let columns = ["ID", "NAME", "OWNER", "STATE", "STEP", "STEPS", "SUBMITTED", "REASON"];
    let rows = jobs.iter().map(|job| columns.iter().map(|column| cell(&job[column.to_lowercase()])).collect());
    print(if output == Format::Json { format!("{:#}", json!(jobs)) } else { table(&columns, rows) });
    Ok(())
}

async fn start_watch<'a>(client: &'a Client, id: &str, progress: &'a Progress) -> Result<Watch<'a>, Failure> {
    let found = call!(client, get_job, GetJobRequest { job_id: id.to_owned() }).await?;
    Ok(Watch {
        client,
        progress,
        job: found.job.unwrap_or_default(),
        spec: JobSpec::from_wire(found.spec_json)?,
        waits: true,
    })
}

/// Fails unless the job finishes.
pub async fn follow(client: &Client, id: &str, out: Option<&Path>, progress: &Progress) -> Result<History, Failure> {
    let watch = start_watch(client, id, progress).await?;
    let folder = out.map(|out| RunFolder::claim_for_job(out, id)).transpose()?;
    let (job, history) = watch.run(folder.as_ref()).await?;
    results::require_finished(&job).map_err(|cause| match job.state() {
        JobState::Failed => Failure::run(format!("{cause}\nOnce that is mended, run: forage job resume {id}")),
        _ => Failure::run(cause),
    })?;
    Ok(history)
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
    let watch = Watch { waits: false, ..start_watch(client, id, progress).await? };
    let out = out.unwrap_or_else(|| Path::new("runs").join(&watch.job.id));
    let (job, history) = watch.run(Some(&RunFolder::claim_for_job(&out, id)?)).await?;
    print(format!(
        "The job is {}. Wrote {} steps and {} evaluations to {}",
        state_name(&job),
        history.steps.len(),
        history.evals.len(),
        out.display()
    ));
    Ok(())
}
