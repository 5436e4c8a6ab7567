//! `forage serve`: one role of a cluster.

mod coordinator;
mod listener;
pub mod workers;

use clap::Subcommand;
use forage_proto::v1::WorkerRole;
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Role {
    /// Runs the jobs. With Redis, several can run, and one leads
    Coordinator(coordinator::Arguments),
    /// Generates trajectories
    Actor(workers::Arguments),
    /// Trains on them, for one job at a time
    Learner(workers::Arguments),
    /// Searches profiles and corpora
    Retriever(workers::Arguments),
    /// Grades answers against rubrics
    Judge(workers::Arguments),
}

/// Runs until `draining`, and then finishes what it has begun.
pub async fn run(role: Role, draining: CancellationToken) -> Result<(), Failure> {
    match role {
        Role::Coordinator(arguments) => coordinator::run(arguments, draining).await,
        Role::Actor(arguments) => workers::run(WorkerRole::Actor, arguments, draining).await,
        Role::Learner(arguments) => workers::run(WorkerRole::Learner, arguments, draining).await,
        Role::Retriever(arguments) => workers::run(WorkerRole::Retriever, arguments, draining).await,
        Role::Judge(arguments) => workers::run(WorkerRole::Judge, arguments, draining).await,
    }
}
