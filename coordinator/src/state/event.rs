//! What the journal records. This is a stored format: add to it, and never change what is here.

use std::collections::BTreeSet;
use std::sync::Arc;

use forage_core::job::JobSpec;
use forage_core::task::{Artifact, Checkpoint, Parts, UpdateStats, Weights};
use forage_core::trajectory::NonPersonalized;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub job: String,
    #[serde(flatten)]
    pub event: Event,
}

/// A pick is a place in the seeded order of examples: the nth demonstration, training prompt or evaluation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Submitted {
        record: Arc<Record>,
        spec: Arc<JobSpec>,
    },
    /// A run is resumed with changes that leave its past steps' meaning as it was.
    Amended {
        spec: Arc<JobSpec>,
    },
    Held {
        hold: Hold,
    },
    Resumed {},
    /// A deleted job's files are gone, and it is forgotten.
    Purged {},

    Opened {
        round: Round,
        first_pick: u64,
        tasks: usize,
    },
    Gathered {
        task: TaskId,
        group: Gathered,
    },
    /// The reference model's answer to a training row, kept for later epochs.
    Answered {
        row: usize,
        answer: NonPersonalized,
    },
    Failed {
        task: TaskId,
    },
    /// Without a replacement, the round goes on with one task fewer.
    SetAside {
        task: TaskId,
        row: Row,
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
        #[serde(default, skip_serializing_if = "Parts::is_empty")]
        parts: Parts,
        stats: Box<UpdateStats>,
        seconds: f64,
    },
    /// This many reports are in the artifact store, and need not stay in memory.
    Archived {
        reports: usize,
    },
}

/// What never changes about a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub owner: String,
    /// Tells a repeated request from another with the same id.
    pub request_sha256: String,
    /// Seconds since 1970.
    pub submitted_at: u64,
    /// The owner's uploads that it was made from.
    pub uploads: BTreeSet<Artifact>,
    pub train: Option<Dataset>,
    pub eval: Option<Dataset>,
    /// Version 0, unless that is the pretrained model.
    pub initial: Option<Checkpoint>,
    #[serde(default, skip_serializing_if = "Parts::is_empty")]
    pub initial_parts: Parts,
}

/// Examples as JSON Lines, and where each one lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    pub rows: Artifact,
    pub index: Artifact,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Row {
    Train(usize),
    Eval(usize),
}

/// Why a job is given no work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Paused,
    Failed(String),
    Cancelled,
    Deleted,
}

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

/// A stored group, with its trajectories' means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gathered {
    pub artifact: Artifact,
    pub reward: Option<f64>,
    pub searches: Option<f64>,
}

/// A result, in the order that watchers are told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Updated { version: u32, groups: Vec<Gathered>, stats: Box<UpdateStats>, seconds: f64 },
    Evaluated { version: u32, groups: Vec<Gathered>, swapped: Vec<Gathered>, seconds: f64 },
    SetAside { row: Row, reason: String },
}
