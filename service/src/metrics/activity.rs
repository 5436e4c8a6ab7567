//! How much of its time a role works, which shows the stage that the others wait for.

use std::sync::Mutex;
use std::time::Instant;

use super::{Counter, lock};

const TIME: Counter = Counter("time_seconds", "Time with work in progress, and time spent waiting for some");

/// How many pieces of work are in progress, and up to when time has been counted.
static STATE: Mutex<(usize, Option<Instant>)> = Mutex::new((0, None));

/// The process counts as busy while any of these lives.
pub struct Busy(());

pub(super) fn count_time(change: isize) {
    let ((working, counted), now) = (&mut *lock(&STATE), Instant::now());
    let seconds = (now - counted.replace(now).unwrap_or(now)).as_secs_f64();
    TIME.add(&[("state", "busy")], if *working > 0 { seconds } else { 0.0 });
    TIME.add(&[("state", "waiting")], if *working > 0 { 0.0 } else { seconds });
    *working = working.saturating_add_signed(change);
}

impl Busy {
    pub fn start() -> Self {
        count_time(1);
        Self(())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        count_time(-1);
    }
}
