//! What the leader knows about a worker.

use std::time::Duration;

/// The kind of a worker. Actors and learners are assigned one job at a time. Retrievers and judges serve every job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Actor,
    Learner,
    Retriever,
    Judge,
}

impl Role {
    /// The role's name in messages.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Actor => "actor",
            Self::Learner => "learner",
            Self::Retriever => "retriever",
            Self::Judge => "judge",
        }
    }
}

/// The job that a worker is to work on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    pub job: String,
    /// The job's place in the queue. It changes when the job is resumed, which makes the workers start on it afresh.
    pub turn: u64,
}

/// A worker that has sent a heartbeat recently.
pub struct Worker {
    pub role: Role,
    pub assignment: Option<Assignment>,
    /// Whether the worker is shutting down. It finishes what it has, and is given no other job.
    pub draining: bool,
    pub(super) last_heartbeat: Duration,
}

impl Worker {
    pub(super) fn is_assigned_to(&self, job_id: &str) -> bool {
        self.assignment.as_ref().is_some_and(|assignment| assignment.job == job_id)
    }
}

/// What a worker tells the leader every few seconds.
#[derive(Clone)]
pub struct Heartbeat {
    pub worker: String,
    pub role: Role,
    /// The assignment that the worker was last given, possibly by an earlier leader.
    pub assignment: Option<Assignment>,
    /// An actor lists the ids of its leases. A retriever or a judge lists the ids of the jobs that it holds models for.
    pub held: Vec<String>,
    pub draining: bool,
}
