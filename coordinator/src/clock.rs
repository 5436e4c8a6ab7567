//! The time as the state machine sees it.

use std::time::{Duration, Instant};

/// Counts the time in which this leader could hear its workers. It leaves out the time in which the process was frozen
/// or refused calls, so that workers and leases do not expire for a silence that was the leader's fault.
pub(crate) struct Clock {
    now: Duration,
    last_read: Instant,
    /// The clock is read many times a second, so a longer gap than this means that the process was frozen.
    longest_step: Duration,
}

impl Clock {
    pub fn new(longest_step: Duration) -> Self {
        Self { now: Duration::ZERO, last_read: Instant::now(), longest_step }
    }

    /// Adds the time since the last reading, and returns the new time.
    pub fn advance(&mut self) -> Duration {
        self.now += self.last_read.elapsed().min(self.longest_step);
        self.last_read = Instant::now();
        self.now
    }

    /// Discards the time since the last reading, and returns the unchanged time.
    pub fn stand_still(&mut self) -> Duration {
        self.last_read = Instant::now();
        self.now
    }
}
