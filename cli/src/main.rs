//! The `forage` command.

mod data;
mod failure;
mod train;

use std::io::Write;

use clap::{Parser, Subcommand};

use crate::failure::Failure;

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
    /// Inspect or generate data sets
    #[command(subcommand)]
    Data(data::Command),
}

fn main() {
    let outcome = match Arguments::parse().command {
        Command::Train(arguments) => train::run(arguments),
        Command::Data(command) => data::run(command),
    };
    let _ = std::io::stdout().flush();
    if let Err(failure) = &outcome {
        let _ = writeln!(std::io::stderr(), "{failure}");
    }
    forage_model::shim::exit(outcome.as_ref().map_or_else(Failure::status, |()| 0));
}
