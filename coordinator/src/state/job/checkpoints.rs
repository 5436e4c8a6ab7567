//! Which of a job's checkpoints are kept: the newest few, and the best.

use std::collections::BTreeMap;

use forage_core::task::{Artifact, Checkpoint, Weights};
use serde::{Deserialize, Serialize};

/// A job's kept checkpoints. A snapshot stores them: add to this, and never change what is here.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Checkpoints {
    by_version: BTreeMap<u32, ScoredCheckpoint>,
}

#[derive(Serialize, Deserialize)]
struct ScoredCheckpoint {
    checkpoint: Checkpoint,
    /// The mean reward of the version's evaluation. In a job without held-out rows, it is that of the version's batch.
    score: Option<f64>,
}

impl Checkpoints {
    /// Adds a checkpoint, and then forgets all but the best one and the `newest_kept` newest.
    pub(super) fn add(&mut self, weights: Weights, state: Artifact, score: Option<f64>, newest_kept: usize) {
        let version = weights.version;
        // A version that is committed for the second time keeps the score that it had.
        let earlier_score = self.by_version.get(&version).and_then(|earlier| earlier.score);
        let checkpoint = Checkpoint { weights, state: Some(state) };
        self.by_version.insert(version, ScoredCheckpoint { checkpoint, score: score.or(earlier_score) });

        let best_version = self.best().map(|best| best.weights.version);
        let oldest_kept = self.by_version.keys().rev().nth(newest_kept - 1).copied().unwrap_or(0);
        self.by_version.retain(|&version, _| version >= oldest_kept || Some(version) == best_version);
    }

    pub(super) fn set_score(&mut self, version: u32, score: Option<f64>) {
        if let Some(kept) = self.by_version.get_mut(&version) {
            kept.score = score;
        }
    }

    /// Every kept checkpoint, from the newest to the oldest.
    pub fn newest_first(&self) -> impl Iterator<Item = &Checkpoint> {
        self.by_version.values().rev().map(|kept| &kept.checkpoint)
    }

    /// The score of the newest checkpoint that has one.
    pub fn newest_score(&self) -> Option<f64> {
        self.by_version.values().rev().find_map(|kept| kept.score)
    }

    /// The checkpoint with the highest score. The newest wins a tie.
    pub fn best(&self) -> Option<&Checkpoint> {
        let scored = self.by_version.values().filter_map(|kept| Some((kept.score?, &kept.checkpoint)));
        let (_, best) = scored.max_by(|(left, _), (right, _)| left.total_cmp(right))?;
        Some(best)
    }
}
