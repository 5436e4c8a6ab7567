//! Measures how much of its time a process is busy. The busiest role is the cluster's bottleneck.

use std::time::Instant;

use parking_lot::Mutex;

use super::instruments::Counter;

const TIME: Counter = Counter("time_seconds", "Time with work in progress, and time spent waiting for some");

static ACTIVITY: Mutex<Activity> = Mutex::new(Activity { busy_guards: 0, counted_until: None });

struct Activity {
    /// How many [`Busy`] values are alive.
    busy_guards: usize,
    counted_until: Option<Instant>,
}

impl Activity {
    /// Adds the time since the last call to the state that the process was in.
    fn count_elapsed_time(&mut self) {
        let now = Instant::now();
        let seconds = (now - self.counted_until.unwrap_or(now)).as_secs_f64();
        self.counted_until = Some(now);

        // Both series are always updated, so that both exist from the first scrape.
        let busy_seconds = if self.busy_guards > 0 { seconds } else { 0.0 };
        TIME.add(&[("state", "busy")], busy_seconds);
        TIME.add(&[("state", "waiting")], seconds - busy_seconds);
    }
}

/// Brings the counter up to the present.
pub(super) fn report() {
    ACTIVITY.lock().count_elapsed_time();
}

/// A guard for a piece of work. The process counts as busy while at least one is alive.
pub struct Busy(());

impl Busy {
    /// Counts the process as busy until the guard is dropped.
    pub fn start() -> Self {
        let mut activity = ACTIVITY.lock();
        activity.count_elapsed_time();
        activity.busy_guards += 1;
        Self(())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = ACTIVITY.lock();
        activity.count_elapsed_time();
        activity.busy_guards -= 1;
    }
}
