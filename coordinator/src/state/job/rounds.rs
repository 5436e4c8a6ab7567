//! When rounds open and close, and what the learner gets from them.

use std::time::Duration;

use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Parts, Purpose, UpdateStats, Weights};

use super::{Job, Slot, groups};
use crate::state::{Event, Gathered, Hold, Round};

/// Demonstrations do not depend on the weights, so they are made this many batches ahead.
const DEMONSTRATION_LEAD: u32 = 32;
/// When this many workers die with no progress between them, the job is what kills them.
const MOST_WORKERS_LOST: u32 = 8;

pub struct Commit {
    pub weights: Weights,
    pub checkpoint: Option<Artifact>,
    pub parts: Parts,
    pub stats: UpdateStats,
}

#[derive(Debug, PartialEq)]
pub enum Batch {
    /// In the order of their tasks.
    Ready(Vec<Gathered>),
    /// It has been trained on, and the report with this index holds it.
    Reported(usize),
}

impl Job {
    /// The next thing that follows from the state: an evaluation ends, or a round opens.
    pub(in crate::state) fn advance(&mut self, now: Duration) -> Option<Event> {
        let (version, round) = (self.version(), Round::Eval(self.version()));
        match self.slots(round) {
            _ if self.hold.is_some() => None,
            Some(slots) if slots.iter().any(Slot::is_pending) => None,
            Some(_) => Some(Event::Evaluated { version, seconds: self.lap(now) }),
            None if self.evaluation_is_due() => {
                let tasks = self.eval_count() * if self.recipe().eval.swap_profiles { 2 } else { 1 };
                Some(Event::Opened { round, first_pick: 0, tasks })
            }
            None => self.admit_batch(),
        }
    }

    /// Staleness is bounded here: a batch opens only when the weights are recent enough, and its step waits for it.
    fn admit_batch(&self) -> Option<Event> {
        let (recipe, version, next) = (self.recipe(), self.version(), self.opened + 1);
        let round = Round::Update(next);
        let (lead, tasks) = match self.purpose(round) {
            Purpose::Demonstrate => (DEMONSTRATION_LEAD, recipe.warm_start.batch_size),
            _ if version < recipe.warm_start.steps => return None,
            _ => (recipe.train.max_lag, recipe.train.groups_per_step),
        };
        let first_pick = self.next_pick(round)?;
        (next <= recipe.final_version() && next <= version + 1 + lead).then_some(Event::Opened {
            round,
            first_pick,
            tasks,
        })
    }

    pub(super) fn next_pick(&self, round: Round) -> Option<u64> {
        match self.purpose(round) {
            Purpose::Demonstrate => Some(self.demonstration_picks),
            Purpose::Train => Some(self.training_picks),
            Purpose::Evaluate => None,
        }
    }

    pub(super) fn evaluation_is_due(&self) -> bool {
        let version = self.version();
        let scheduled = self.recipe().evaluates_at(version) && self.eval_count() > 0 && self.evaluated != Some(version);
        scheduled || self.slots(Round::Eval(version)).is_some()
    }

    /// The groups that make `version`, once they are all in and it is their turn.
    pub fn batch(&self, version: u32) -> Option<Batch> {
        if let Some(&report) = self.batch_reports.get(version.checked_sub(1)? as usize) {
            return Some(Batch::Reported(report));
        }
        let slots = self.slots(Round::Update(version)).filter(|slots| !slots.iter().any(Slot::is_pending))?;
        (version == self.version() + 1 && !self.evaluation_is_due()).then(|| Batch::Ready(groups(slots)))
    }

    /// Accepts the next version, or one made again by a learner that is catching up.
    pub(in crate::state) fn commit(
        &mut self,
        Commit { weights, checkpoint, parts, stats }: Commit,
        now: Duration,
    ) -> Option<Event> {
        let seconds = if let Batch::Ready(_) = self.batch(weights.version)? { self.lap(now) } else { 0.0 };
        Some(Event::Committed { weights, checkpoint, parts, stats: stats.into(), seconds })
    }

    pub(in crate::state) fn lose_learner(&mut self) -> Option<Event> {
        self.live.learners_lost += 1;
        kills_workers(self.live.learners_lost, "learners")
    }

    /// Counts actors that die before they can lease a waiting task. Those that die together count once.
    pub(in crate::state) fn lose_actor(&mut self, silent_since: Duration, now: Duration) -> Option<Event> {
        if !self.live.waiting.is_empty() && self.live.actors_lost.last().is_none_or(|&last| last < silent_since) {
            self.live.actors_lost.push(now);
        }
        kills_workers(self.live.actors_lost.len() as u32, "actors")
    }

    /// An upper bound on the training tasks that are open at one time.
    pub fn most_open_tasks(Recipe { warm_start, train, .. }: &Recipe) -> usize {
        let demonstrations = warm_start.steps.min(DEMONSTRATION_LEAD + 1) as usize * warm_start.batch_size;
        demonstrations.max(train.steps.min(train.max_lag + 1) as usize * train.groups_per_step)
    }

    fn lap(&mut self, now: Duration) -> f64 {
        now.saturating_sub(self.live.lap_start.replace(now).unwrap_or(now)).as_secs_f64()
    }
}

fn kills_workers(lost: u32, role: &str) -> Option<Event> {
    let reason = format!("{MOST_WORKERS_LOST} {role} in a row died on it. Do they have enough memory?");
    (lost >= MOST_WORKERS_LOST).then_some(Event::Held { hold: Hold::Failed(reason) })
}
