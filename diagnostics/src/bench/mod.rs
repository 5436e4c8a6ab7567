//! Measures speed and memory on generated input.

mod coordinator;
mod inference;
mod measuring;
mod reader;
mod search;
mod subject;
mod training;
mod words;
mod workload;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_retriever_svc::graph::Precision;
use serde_json::{Value, json};

use self::measuring::peak_memory_mb;
use self::subject::Subject;
use self::workload::Workload;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    workload: Workload,
    /// Megabytes for reader, passages for bm25, vectors for dense, seconds for coordinator [default: 1000, 1000000, 200000, 60]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// How dense stores its vectors: f32, f16 or i8
    #[arg(long, default_value = "f16")]
    precision: Precision,
    /// The Redis server for coordinator. Its store goes under TMPDIR
    #[arg(long, value_name = "URL", required_if_eq("workload", "coordinator"))]
    redis: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    subject: subject::Arguments,
}

/// Runs the workload, and returns its figures as a JSON object.
pub async fn measure(arguments: &Arguments, progress: &Progress) -> Result<Value, Failure> {
    let (scratch, at_start) = (tempfile::tempdir().map_err(Failure::run)?, peak_memory_mb());
    let size = |default: u32| arguments.size.unwrap_or(default) as usize;
    progress.status("measuring");
    let mut figures = match arguments.workload {
        workload @ (Workload::SharedPrompt | Workload::Search | Workload::Ppo) => {
            training::measure(&Subject::new(&arguments.subject).await?, workload, scratch.path(), progress).await?
        }
        Workload::Judge => inference::judge(&Subject::new(&arguments.subject).await?).await?,
        Workload::Decode => inference::decode(&Subject::new(&arguments.subject).await?).await?,
        Workload::Reader => reader::measure(scratch.path(), size(1000))?,
        Workload::Bm25 => search::bm25(scratch.path(), size(1_000_000)).await?,
        Workload::Dense => search::dense(scratch.path(), size(200_000), arguments.precision)?,
        Workload::Coordinator => {
            coordinator::measure(scratch.path(), arguments.redis.as_deref().unwrap_or_default(), size(60)).await?
        }
    };
    (figures["start_memory_mb"], figures["peak_memory_mb"]) = (json!(at_start), json!(peak_memory_mb()));
    progress.finish();
    Ok(figures)
}
