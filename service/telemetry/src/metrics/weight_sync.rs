//! The metrics of weight transfers, which both the learner and the actors report.

use std::time::Duration;

use super::instruments::{Counter, Histogram};

const SECONDS: Histogram =
    Histogram("weight_sync_seconds", "Time for a learner to publish a version, or an actor to load one");
const BYTES: Counter =
    Counter("weight_sync_bytes", "What a version takes to catch up with, or what an actor downloaded");

/// Reports a version of the weights that this process has sent or received.
pub fn weights_synced(time: Duration, bytes: u64) {
    SECONDS.observe(&[], time);
    BYTES.add(&[], bytes as f64);
}
