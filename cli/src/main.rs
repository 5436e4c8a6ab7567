//! The `forage` command. Without the `engine` feature it is only a cluster's client, and needs no libtorch.
#![cfg_attr(not(feature = "engine"), allow(dead_code))]

#[cfg(feature = "engine")]
mod ask;
#[cfg(feature = "engine")]
mod bench;
mod cluster;
mod command;
mod compare;
mod config;
mod data;
#[cfg(feature = "engine")]
mod doctor;
#[cfg(feature = "engine")]
mod eval;
#[cfg(feature = "engine")]
mod export;
#[cfg(feature = "engine")]
mod index;
mod init;
mod job;
mod printer;
mod report;
#[cfg(feature = "engine")]
mod score;
#[cfg(feature = "engine")]
mod serve;
mod submit;
mod summary;
#[cfg(feature = "engine")]
mod train;

use std::io::Write;
#[cfg(not(feature = "engine"))]
use std::process::exit;

use forage_common::failure::Failure;
use forage_common::output;
use forage_common::progress::Progress;
#[cfg(feature = "engine")]
use forage_model::shim::exit;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::command::Command;

/// What a command has acknowledged is already durable, so only a server's first signal waits for anything.
async fn until_stopped(command: Command) -> Result<(), Failure> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::run)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::run)?;
    #[cfg(feature = "engine")]
    forage_model::shim::accept_termination();
    let progress = Progress::new(command.role()).map_err(Failure::input)?;
    let (farewell, draining) = (command.farewell(), CancellationToken::new());
    let (runtime, drain, bar) = (tokio::runtime::Handle::current(), draining.clone(), progress.clone());
    // On a thread of its own, which it may block while it reads something large.
    let mut running = tokio::task::spawn_blocking(move || runtime.block_on(command.run(&bar, drain)));
    let outcome = loop {
        tokio::select! {
            outcome = &mut running => break outcome.map_err(Failure::run).flatten(),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        match farewell {
            None if !draining.is_cancelled() => draining.cancel(),
            farewell => break Err(Failure::Interrupted(farewell.unwrap_or("Stopped."))),
        }
    };
    progress.finish();
    outcome
}

fn main() {
    let outcome = config::parse::<Command>().and_then(|command| {
        // The command may still be running at the exit, and would panic on a runtime that has shut down.
        let runtime = Box::leak(tokio::runtime::Runtime::new().map_err(Failure::run)?.into());
        tokio::runtime::Runtime::block_on(runtime, until_stopped(command))
    });
    if let Err(failure) = &outcome {
        let _ = writeln!(std::io::stderr(), "{}", output::printable(&failure.to_string()));
    }
    forage_service::telemetry::finish();
    exit(outcome.as_ref().map_or_else(Failure::status, |()| 0));
}
