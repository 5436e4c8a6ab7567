//! Fails a job that keeps killing its workers, so that it does not block the queue for ever.

use std::time::Duration;

use super::state::Job;
use crate::state::{Event, Hold};

/// When this many workers die with no progress in between, the job is taken to be the cause.
const MAX_DEATHS_IN_A_ROW: u32 = 8;

impl Job {
    /// Returns the event that fails the job, if this death is one too many. A new version resets the count.
    pub(in crate::state) fn count_learner_death(&mut self) -> Option<Event> {
        self.volatile.learner_deaths += 1;
        failure_if_too_many(self.volatile.learner_deaths, "learners")
    }

    /// Returns the event that fails the job, if this death is one too many. Granting a lease resets the count, so it
    /// only adds up when actors die before they get to a task.
    pub(in crate::state) fn count_actor_death(&mut self, silence_cutoff: Duration, now: Duration) -> Option<Event> {
        let had_a_task_to_take = !self.volatile.waiting.is_empty();
        // Actors that die within one silence period of each other count as one death.
        let is_separate_death = self.volatile.actor_deaths.last().is_none_or(|&previous| previous < silence_cutoff);
        if had_a_task_to_take && is_separate_death {
            self.volatile.actor_deaths.push(now);
        }
        failure_if_too_many(self.volatile.actor_deaths.len() as u32, "actors")
    }
}

fn failure_if_too_many(deaths: u32, workers: &str) -> Option<Event> {
    if deaths < MAX_DEATHS_IN_A_ROW {
        return None;
    }
    let reason = format!("{MAX_DEATHS_IN_A_ROW} {workers} in a row died on it. Do they have enough memory?");
    Some(Event::Held { hold: Hold::Failed(reason) })
}
