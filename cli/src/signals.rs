//! Runs a command until it ends, or until SIGINT or SIGTERM stops it.

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::command::{Command, OnSignal};

/// Runs `command` and returns its outcome.
///
/// Most commands stop at the first signal, because whatever they have acknowledged is already durable. A server drains
/// at the first signal and stops at the second.
pub async fn run_until_stopped(command: Command) -> Result<(), Failure> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::run)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::run)?;
    #[cfg(feature = "engine")]
    forage_model::shim::accept_termination();
    let progress = Progress::new(command.role()).map_err(Failure::input)?;
    let on_signal = command.on_signal();
    let draining = CancellationToken::new();

    // The command has a thread of its own, so that signals are still noticed while it blocks on a large file.
    let mut running = tokio::task::spawn_blocking({
        let runtime = tokio::runtime::Handle::current();
        let progress = progress.clone();
        let draining = draining.clone();
        move || runtime.block_on(command.run(&progress, draining))
    });
    let outcome = loop {
        tokio::select! {
            joined = &mut running => break joined.map_err(Failure::run).flatten(),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        match on_signal {
            OnSignal::Exit(message) => break Err(Failure::Interrupted(message)),
            OnSignal::Drain if draining.is_cancelled() => break Err(Failure::Interrupted("Stopped.")),
            OnSignal::Drain => draining.cancel(),
        }
    };
    progress.finish();
    outcome
}
