//! `forage serve`: one role of a cluster.

use clap::Subcommand;
use forage_common::failure::Failure;
use forage_proto::v1::WorkerRole;
use forage_roles::serve::{coordinator, ranks, workers};
use tokio_util::sync::CancellationToken;

#[derive(Subcommand)]
pub enum Role {
    /// Runs the jobs. With Redis, several can run, and one leads
    Coordinator(coordinator::Arguments),
    /// Generates trajectories
    Actor(workers::Arguments),
    /// Trains on them, for one job at a time
    Learner {
        #[command(flatten)]
        arguments: workers::Arguments,
        #[command(flatten)]
        ranks: ranks::Arguments,
    },
    /// Searches profiles and corpora
    Retriever(workers::Arguments),
    /// Grades answers against rubrics
    Judge(workers::Arguments),
}

impl Role {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Coordinator(_) => "coordinator",
            Self::Actor(_) => "actor",
            Self::Learner { .. } => "learner",
            Self::Retriever(_) => "retriever",
            Self::Judge(_) => "judge",
        }
    }
}

/// Runs until `draining`, and then finishes what it has begun.
pub async fn run(role: Role, draining: CancellationToken) -> Result<(), Failure> {
    let name = role.name();
    let (role, arguments, seat) = match role {
        Role::Coordinator(arguments) => return coordinator::run(name, arguments, draining).await,
        Role::Actor(arguments) => (WorkerRole::Actor, arguments, None),
        Role::Retriever(arguments) => (WorkerRole::Retriever, arguments, None),
        Role::Judge(arguments) => (WorkerRole::Judge, arguments, None),
        Role::Learner { mut arguments, ranks } => {
            arguments.device = ranks.device(arguments.device);
            (WorkerRole::Learner, arguments, ranks.seat()?)
        }
    };
    workers::run(name, role, arguments, seat, draining).await
}
