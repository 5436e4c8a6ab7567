//! Which of a job's checkpoints are kept: the last few, and the best.

use std::collections::BTreeMap;

use forage_core::task::{Artifact, Checkpoint, Weights};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoints(BTreeMap<u32, Kept>);

#[derive(Serialize, Deserialize)]
struct Kept {
    checkpoint: Checkpoint,
    score: Option<f64>,
}

impl Checkpoints {
    pub(super) fn add(&mut self, weights: Weights, state: Artifact, score: Option<f64>, newest_kept: usize) {
        let score = score.or_else(|| self.0.get(&weights.version)?.score);
        self.0.insert(weights.version, Kept { checkpoint: Checkpoint { weights, state: Some(state) }, score });
        let best = self.best().map(|best| best.weights.version);
        let oldest_kept = self.0.keys().rev().nth(newest_kept - 1).copied().unwrap_or(0);
        self.0.retain(|&version, _| version >= oldest_kept || Some(version) == best);
    }

    pub(super) fn score(&mut self, version: u32, score: Option<f64>) {
        self.0.entry(version).and_modify(|kept| kept.score = score);
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Checkpoint> {
        self.0.values().rev().map(|kept| &kept.checkpoint)
    }

    pub fn newest_score(&self) -> Option<f64> {
        self.0.values().rev().find_map(|kept| kept.score)
    }

    /// Of equals, the newest.
    pub fn best(&self) -> Option<&Checkpoint> {
        let scored = self.0.values().filter_map(|kept| Some((kept.score?, &kept.checkpoint)));
        scored.max_by(|left, right| left.0.total_cmp(&right.0)).map(|(_, checkpoint)| checkpoint)
    }
}
