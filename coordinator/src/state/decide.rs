//! The job's decisions. Each returns the events to journal and then apply.

use std::time::Duration;

use forage_core::advantage::Baseline;
use forage_core::recipe::Answerer;
use forage_core::task::{Artifact, Purpose, Task, UpdateStats, Weights};
use forage_core::trajectory::Group;

use super::{Event, Lease, Round, State, TaskId};
use crate::Pick;

const TRIES: u32 = 3;
/// When this many examples in a row are set aside, the fault lies elsewhere and the job stops.
const MOST_SET_ASIDE_IN_A_ROW: usize = 10;
/// Demonstrations do not depend on the weights, so they are made this many batches ahead.
const DEMONSTRATION_LEAD: u32 = 32;

pub type LeaseId = u64;

pub struct Commit {
    pub weights: Weights,
    pub checkpoint: Option<Artifact>,
    pub stats: UpdateStats,
}

impl State {
    /// The next thing that happens unasked: a lease expires, an evaluation ends, or a round opens.
    pub fn advance(&mut self, now: Duration) -> Option<Event> {
        if self.failure.is_some() {
            return None;
        }
        if let Some((&id, _)) = self.leases.iter().find(|(_, lease)| lease.deadline <= now) {
            return self.fail_task(id, "its lease expired".into());
        }
        let version = self.version();
        if !self.evaluation_is_due() {
            return self.admit_batch();
        }
        let round = Round::Eval(version);
        if !self.rounds.contains_key(&round) {
            let tasks = self.examples.eval_count() * if self.recipe.eval.swap_profiles { 2 } else { 1 };
            return Some(Event::Opened { round, first_pick: 0, tasks });
        }
        self.complete_round(round)?;
        Some(Event::Evaluated { version, seconds: self.lap(now) })
    }

    /// Staleness is bounded here: a batch opens only when the weights are recent enough, and its step waits for it.
    fn admit_batch(&self) -> Option<Event> {
        let (recipe, version, next) = (&self.recipe, self.version(), self.opened + 1);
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

    fn next_pick(&self, round: Round) -> Option<u64> {
        match self.purpose(round) {
            Purpose::Demonstrate => Some(self.demonstration_picks),
            Purpose::Train => Some(self.training_picks),
            Purpose::Evaluate => None,
        }
    }

    pub fn has_waiting_task(&self) -> bool {
        self.waiting.first().is_some_and(|task| task.round <= Round::Update(self.recipe.final_version()))
    }

    /// Leases the most urgent waiting task, to be played with the newest weights.
    pub fn lease(&mut self, now: Duration) -> Option<(LeaseId, Task<Pick>)> {
        let id = self.has_waiting_task().then(|| self.waiting.pop_first())??;
        let purpose = self.purpose(id.round);
        let (example, epoch) = self.example(id);
        let policy = self.latest.clone().filter(|_| purpose != Purpose::Demonstrate);
        let non_personalized = self.answers.get(&example.id).cloned().filter(|_| self.keeps_answers(purpose));
        let reference = self.reference.clone().filter(|_| self.keeps_answers(purpose));

        let deadline = now + Duration::from_secs(self.recipe.actor.lease_seconds);
        self.next_lease += 1;
        self.leases.insert(self.next_lease, Lease { task: id, policy: policy.clone(), deadline });
        Some((self.next_lease, Task { purpose, example, epoch, policy, reference, non_personalized }))
    }

    /// Accepts a stored group. A lease that has already ended is ignored, so nothing is trained on twice.
    pub fn gather(&mut self, id: LeaseId, group: &Group, artifact: Artifact) -> Vec<Event> {
        let Some(Lease { task, policy, .. }) = self.leases.get(&id) else { return Vec::new() };
        let (task, version) = (*task, policy.as_ref().map_or(0, |weights| weights.version));
        let example_id = self.example(task).0.id;
        if group.example_id != example_id || group.policy_version != version || group.trajectories.is_empty() {
            return self.fail_task(id, "the group is not the one that was leased".into()).into_iter().collect();
        }
        self.leases.remove(&id);
        self.set_aside_in_a_row = 0;
        let is_new = self.keeps_answers(self.purpose(task.round)) && !self.answers.contains_key(&example_id);
        let answered =
            group.non_personalized.clone().filter(|_| is_new).map(|answer| Event::Answered { example_id, answer });
        answered.into_iter().chain([Event::Gathered { task, group: artifact }]).collect()
    }

    /// Tries the task again, or after enough tries sets its example aside and picks another.
    pub fn fail_task(&mut self, id: LeaseId, reason: String) -> Option<Event> {
        let task = self.leases.remove(&id)?.task;
        if self.rounds[&task.round][task.index].failures + 1 < TRIES {
            return Some(Event::Failed { task });
        }
        self.set_aside_in_a_row += 1;
        if self.set_aside_in_a_row >= MOST_SET_ASIDE_IN_A_ROW {
            self.fail(format!("{MOST_SET_ASIDE_IN_A_ROW} examples in a row failed, the last because {reason}"));
            return None;
        }
        Some(Event::SetAside {
            task,
            example_id: self.example(task).0.id,
            reason,
            replacement: self.next_pick(task.round),
        })
    }

    /// Accepts the next version, or one made again by a learner that is catching up.
    pub fn commit(&mut self, Commit { weights, checkpoint, stats }: Commit, now: Duration) -> Option<Event> {
        self.batch(weights.version)?;
        Some(Event::Committed { weights, checkpoint, stats, seconds: self.lap(now) })
    }

    /// Stops the job until the coordinator restarts. What is journalled stays valid.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
    }

    fn lap(&mut self, now: Duration) -> f64 {
        now.saturating_sub(std::mem::replace(&mut self.lap_start, now)).as_secs_f64()
    }

    fn keeps_answers(&self, purpose: Purpose) -> bool {
        let train = &self.recipe.train;
        purpose == Purpose::Train && train.baseline != Baseline::None && train.non_personalized == Answerer::Reference
    }

    fn example(&self, task: TaskId) -> (Pick, u64) {
        self.examples.pick(self.purpose(task.round), self.rounds[&task.round][task.index].pick)
    }
}
