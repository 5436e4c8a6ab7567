//! What the journal records. This is a stored format: add to it, and never change what is here.

use forage_core::task::{Artifact, UpdateStats, Weights};
use forage_core::trajectory::NonPersonalized;
use serde::{Deserialize, Serialize};

/// A set of tasks that is waited for as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Round {
    /// Evaluates this version. It sorts first because training waits for it.
    Eval(u32),
    /// The batch that makes this version.
    Update(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub round: Round,
    pub index: usize,
}

/// A pick is a place in the seeded order of examples: the nth demonstration, training prompt or evaluation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The job starts from this adapter, as version 0.
    Seeded {
        weights: Artifact,
    },
    Opened {
        round: Round,
        first_pick: u64,
        tasks: usize,
    },
    Gathered {
        task: TaskId,
        group: Artifact,
    },
    /// The reference model's answer to an example, kept for later epochs.
    Answered {
        example_id: String,
        answer: NonPersonalized,
    },
    Failed {
        task: TaskId,
    },
    /// Without a replacement, the round goes on with one task fewer.
    SetAside {
        task: TaskId,
        example_id: String,
        reason: String,
        replacement: Option<u64>,
    },
    Evaluated {
        version: u32,
        seconds: f64,
    },
    /// Repeats for a version when a recovered learner replays it.
    Committed {
        weights: Weights,
        checkpoint: Option<Artifact>,
        stats: UpdateStats,
        seconds: f64,
    },
}

/// A result, in the order that watchers are told of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Updated { version: u32, groups: Vec<Artifact>, stats: UpdateStats, seconds: f64 },
    Evaluated { version: u32, groups: Vec<Artifact>, swapped: Vec<Artifact>, seconds: f64 },
    SetAside { example_id: String, reason: String },
}
