//! What the operator sets for a coordinator.

use std::time::Duration;

use crate::admission::Intake;
use crate::allow::Allowed;
use crate::store::Store;

const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// A coordinator's settings.
pub struct Settings {
    /// Where data, groups, weights and checkpoints are kept.
    pub store: Store,
    /// Checks a submitted recipe against its data and its models.
    pub intake: Intake,
    /// The paths, models and addresses that a submitted recipe may name.
    pub allowed: Allowed,
    /// How long a worker or a lease may go without a heartbeat before it is given up on.
    pub silence: Duration,
    /// The size limit of one file that a researcher uploads, in bytes.
    pub largest_upload: u64,
    /// How many unfinished jobs one researcher may have.
    pub most_jobs: usize,
}

impl Settings {
    /// The longest time between two heartbeats of a healthy worker. Several fit into `silence`, so one can be lost.
    pub(crate) fn heartbeat_interval(&self) -> Duration {
        (self.silence / 4).min(MAX_HEARTBEAT_INTERVAL)
    }
}
