//! The commands.

use clap::CommandFactory;
use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
use forage_core::recipe::Recipe;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "engine")]
use crate::{ask, bench, doctor, eval, export, index, score, serve, train};
use crate::{cluster, compare, data, init, job, report, submit};

/// Trains language models to reason and search, by reinforcement learning.
#[derive(clap::Parser)]
#[command(
    name = "forage",
    version,
    after_help = "Exit status: 0 done, 1 the run failed, 2 bad input or usage, 130 interrupted."
)]
#[allow(clippy::large_enum_variant)]
pub enum Command {
    /// Write the built-in recipes and the sample data to a folder
    Init(init::Arguments),
    /// Train on this machine, with all five services in one process
    #[cfg(feature = "engine")]
    Train(train::Arguments),
    /// Have a model answer a data set, and score it
    #[cfg(feature = "engine")]
    Eval(eval::Arguments),
    /// Put questions to a policy, and watch it think, search and answer
    #[cfg(feature = "engine")]
    Ask(ask::Arguments),
    /// Run several recipes and seeds, and print one table of their scores
    Compare(compare::Arguments),
    /// Write one page of runs' curves and trajectories
    Report(report::Arguments),
    /// Score saved answers
    #[cfg(feature = "engine")]
    Score(score::Arguments),
    /// Write a run's model for transformers, PEFT or an inference server
    #[cfg(feature = "engine")]
    Export(export::Arguments),
    /// Index a corpus on disk
    #[cfg(feature = "engine")]
    Index(index::Arguments),
    /// Inspect, complete or generate data sets
    #[command(subcommand)]
    Data(data::Command),
    /// Run one role of a cluster
    #[cfg(feature = "engine")]
    #[command(subcommand)]
    Serve(serve::Role),
    /// Send a job to a cluster, and follow it
    Submit(submit::Arguments),
    /// Look at and control a cluster's jobs
    Job(job::Arguments),
    /// Show a cluster's workers
    Cluster(cluster::Arguments),
    /// Measure speed and memory on generated input
    #[cfg(feature = "engine")]
    Bench(bench::Arguments),
    /// Show what this machine can run, and how much memory a recipe needs
    #[cfg(feature = "engine")]
    Doctor(doctor::Arguments),
    /// Print every recipe key, with its default and meaning
    Keys,
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    #[cfg_attr(not(feature = "engine"), allow(unused_variables))]
    pub async fn run(self, progress: &Progress, draining: CancellationToken) -> Result<(), Failure> {
        match self {
            #[cfg(feature = "engine")]
            Self::Train(arguments) => train::run(arguments, progress).await,
            #[cfg(feature = "engine")]
            Self::Eval(arguments) => eval::run(arguments, progress).await,
            #[cfg(feature = "engine")]
            Self::Score(arguments) => score::run(arguments, progress).await,
            #[cfg(feature = "engine")]
            Self::Export(arguments) => export::run(arguments, progress).await,
            #[cfg(feature = "engine")]
            Self::Index(arguments) => index::run(arguments, progress).await,
            #[cfg(feature = "engine")]
            Self::Serve(role) => serve::run(role, draining).await,
            #[cfg(feature = "engine")]
            Self::Bench(arguments) => bench::run(arguments, progress).await,
            #[cfg(feature = "engine")]
            Self::Doctor(arguments) => doctor::run(arguments).await,
            #[cfg(feature = "engine")]
            Self::Ask(arguments) => ask::run(arguments, progress).await,
            Self::Compare(arguments) => compare::run(arguments, progress).await,
            Self::Report(arguments) => report::run(&arguments),
            Self::Keys => {
                print(Recipe::reference().trim_end());
                Ok(())
            }
            Self::Init(arguments) => init::run(&arguments),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "forage", &mut script);
                print(String::from_utf8_lossy(&script));
                Ok(())
            }
            Self::Data(command) => data::run(command, progress).await,
            Self::Submit(arguments) => submit::run(arguments, progress).await,
            Self::Job(arguments) => job::run(arguments, progress).await,
            Self::Cluster(arguments) => cluster::run(arguments).await,
        }
    }

    /// What traces call this process.
    pub fn role(&self) -> &'static str {
        match self {
            #[cfg(feature = "engine")]
            Self::Serve(role) => role.name(),
            _ => "cli",
        }
    }

    /// What it says when a signal stops it. `None` for a server, which drains instead.
    pub fn farewell(&self) -> Option<&'static str> {
        match self {
            #[cfg(feature = "engine")]
            Self::Serve(_) => None,
            #[cfg(feature = "engine")]
            Self::Train(_) | Self::Index(_) => Some("Stopped. Run the same command to resume."),
            Self::Compare(_) => Some("Stopped. Run the same command to resume. Any jobs on a cluster go on meanwhile."),
            Self::Submit(_) | Self::Job(_) => {
                Some("Detached. A job that was submitted goes on: see `forage job list`.")
            }
            _ => Some("Stopped."),
        }
    }
}
