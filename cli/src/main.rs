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
mod format;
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
mod signals;
mod submit;
mod summary;
#[cfg(feature = "engine")]
mod train;

use std::io::Write;
#[cfg(not(feature = "engine"))]
use std::process::exit;

use forage_common::failure::Failure;
use forage_common::output;
#[cfg(feature = "engine")]
use forage_model::shim::exit;
use tokio::runtime::Runtime;

use crate::command::Command;

fn main() {
    let status = match run() {
        Ok(()) => 0,
        Err(failure) => {
            // Unlike `eprintln!`, this does not panic when standard error is closed.
            let _ = writeln!(std::io::stderr(), "{}", output::printable(&failure.to_string()));
            failure.status()
        }
    };
    forage_telemetry::finish();
    exit(status);
}

fn run() -> Result<(), Failure> {
    let command = config::parse::<Command>()?;
    let runtime = Runtime::new().map_err(Failure::run)?;
    // The runtime is never shut down. After a signal the command is still running, and would panic without its runtime.
    let runtime = Box::leak(Box::new(runtime));
    runtime.block_on(signals::run_until_stopped(command))
}
