//! `forage bench`: speed and memory on generated input.

mod coordinator;
mod inference;
mod reader;
mod search;
mod subject;
mod training;
mod words;

use std::time::Instant;

use clap::ValueEnum;
use forage_retriever_svc::graph::Precision;
use serde_json::{Value, json};

use self::subject::Subject;
use crate::failure::Failure;
use crate::output::{print, table};
use crate::progress::Progress;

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
    json: bool,
    #[command(flatten)]
    subject: subject::Arguments,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Workload {
    /// GRPO steps of 2 groups of 5, with 512-token prompts and 64 generated tokens
    SharedPrompt,
    /// The same with 256-token prompts, three turns of 32 tokens, and two observations of 192
    Search,
    /// PPO steps on 10 of those episodes, each with its own prompt
    Ppo,
    /// Grade 6 responses of 200 tokens on 4 aspects of 50, after 400 tokens of question
    Judge,
    /// Generate 64 tokens after 128, for 1, 5 and 40 sequences
    Decode,
    /// Load one LaMP-QA array, as training does
    Reader,
    /// Build a BM25 index, and search it over gRPC
    Bm25,
    /// Build a vector index, and compare it with exact search
    Dense,
    /// Serve 256 simulated actors from one coordinator
    Coordinator,
}

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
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
            coordinator::measure(scratch.path(), &arguments.redis.unwrap_or_default(), size(60)).await?
        }
    };
    (figures["start_memory_mb"], figures["peak_memory_mb"]) = (json!(at_start), json!(peak_memory_mb()));
    progress.finish();
    let row = |(name, value): (&String, &Value)| match value.as_f64().filter(|_| value.is_f64()) {
        Some(number) => vec![name.clone(), format!("{number:.3}")],
        None => vec![name.clone(), value.to_string()],
    };
    let rows = figures.as_object().into_iter().flatten().filter(|(_, value)| !value.is_object()).map(row);
    print(if arguments.json { figures.to_string() } else { table(&["FIGURE", "VALUE"], rows) });
    Ok(())
}

fn peak_memory_mb() -> Option<u64> {
    memory_mb(std::process::id(), "VmHWM")
}

fn memory_mb(process: u32, field: &str) -> Option<u64> {
    forage_service::metrics::memory_bytes(process, field).map(|bytes| bytes / 1_000_000)
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (work(), started.elapsed().as_secs_f64())
}

/// Interpolated, so that the median of an even count is the one that the peers report.
fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let place = (values.len() - 1) as f64 * share;
    let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
    below + (above - below) * place.fract()
}
