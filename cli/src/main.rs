//! The `forage` command.

mod bench;
mod data;
mod eval;
mod failure;
mod index;
mod output;
mod progress;
mod score;
mod settings;
mod train;

use std::io::Write;

use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;
use crate::progress::Progress;

/// Trains language models to reason and search, by reinforcement learning.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 done, 1 the run failed, 2 bad input or usage, 130 interrupted.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train on this machine, with all five services in one process
    Train(train::Arguments),
    /// Have a model answer a data set, and score it
    Eval(eval::Arguments),
    /// Score saved answers
    Score(score::Arguments),
    /// Index a corpus on disk
    Index(index::Arguments),
    /// Inspect, complete or generate data sets
    #[command(subcommand)]
    Data(data::Command),
    /// Measure speed and memory on generated input
    Bench(bench::Arguments),
}

impl Command {
    async fn run(self, progress: Progress) -> Result<(), Failure> {
        match self {
            Self::Train(arguments) => train::run(arguments, &progress).await,
            Self::Eval(arguments) => eval::run(arguments, &progress).await,
            Self::Score(arguments) => score::run(arguments, &progress).await,
            Self::Index(arguments) => index::run(arguments, &progress).await,
            Self::Data(command) => data::run(command, &progress).await,
            Self::Bench(arguments) => bench::run(arguments, &progress).await,
        }
    }

    fn can_resume(&self) -> bool {
        matches!(self, Self::Train(_) | Self::Index(_))
    }
}

/// What a command has acknowledged is already on disk, so a signal has nothing to wait for.
async fn until_stopped(command: Command, progress: Progress) -> Result<(), Failure> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::run)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::run)?;
    let stopped = Failure::Interrupted(if command.can_resume() {
        "Stopped. Run the same command to resume."
    } else {
        "Stopped."
    });
    // On a thread of its own, which it may block while it reads something large.
    let runtime = tokio::runtime::Handle::current();
    tokio::select! {
        outcome = tokio::task::spawn_blocking(move || runtime.block_on(command.run(progress))) => outcome.map_err(Failure::run)?,
        _ = interrupt.recv() => Err(stopped),
        _ = terminate.recv() => Err(stopped),
    }
}

fn main() {
    let (command, progress) = (Arguments::parse().command, Progress::new());
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::run).and_then(|runtime| {
        let outcome = runtime.block_on(until_stopped(command, progress.clone()));
        // The command may still be running, and would panic on a runtime that has shut down.
        std::mem::forget(runtime);
        outcome
    });
    progress.finish();
    if let Err(failure) = &outcome {
        let _ = writeln!(std::io::stderr(), "{failure}");
    }
    forage_model::shim::exit(outcome.as_ref().map_or_else(Failure::status, |()| 0));
}
