//! Who has which task, and what becomes of a task that fails or is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use forage_core::advantage::Baseline;
use forage_core::recipe::Answerer;
use forage_core::task::{Artifact, Purpose, Task, Weights};
use forage_core::trajectory::NonPersonalized;

use super::Job;
use crate::state::{Event, Gathered, Hold, Round, Row, TaskId};

const TRIES: u32 = 3;
/// When this many examples in a row are set aside, the fault lies elsewhere and the job stops.
const MOST_SET_ASIDE_IN_A_ROW: usize = 10;
/// An actor's death is rarely its tasks' fault. A task lost this often is played alone, so that it takes no other down.
const SUSPECT_LOSSES: u32 = 2;
/// Each loss from this one on counts as a failed try.
const GUILTY_LOSSES: u32 = 6;

#[derive(Default)]
pub(super) struct Leases {
    by_id: BTreeMap<String, Lease>,
    losses: BTreeMap<TaskId, u32>,
}

struct Lease {
    task: TaskId,
    worker: String,
    policy: Option<Weights>,
    reference: Option<Weights>,
    /// When a heartbeat last named it.
    heard: Duration,
    deadline: Duration,
}

/// An example that has been chosen but not yet read, so that choosing needs no I/O.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub row: Row,
    /// It is asked with someone else's profile.
    pub swapped: bool,
}

pub enum Outcome {
    Group {
        group: Gathered,
        policy_version: u32,
        non_personalized: Option<NonPersonalized>,
    },
    Failure(String),
    JobFailure(String),
    /// It goes back in line, with no mark against it.
    Unplayed,
}

impl Leases {
    pub fn weights(&self) -> impl Iterator<Item = &Artifact> {
        self.by_id
            .values()
            .flat_map(|lease| lease.policy.iter().chain(&lease.reference))
            .map(|weights| &weights.artifact)
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    fn is_suspect(&self, task: &TaskId) -> bool {
        self.losses.get(task).is_some_and(|&losses| losses >= SUSPECT_LOSSES)
    }
}

impl Job {
    fn next_task(&self, worker: &str) -> Option<TaskId> {
        let (leases, last) = (&self.live.leases, Round::Update(self.recipe().final_version()));
        let mut waiting = self
            .live
            .waiting
            .iter()
            .take_while(|task| task.round <= last && self.hold.is_none() && !self.awaits_republish);
        if leases.losses.is_empty() {
            return waiting.next().copied();
        }
        let own: Vec<TaskId> =
            leases.by_id.values().filter(|lease| lease.worker == worker).map(|lease| lease.task).collect();
        waiting
            .find(|task| own.is_empty() || !leases.is_suspect(task))
            .filter(|_| !own.iter().any(|task| leases.is_suspect(task)))
            .copied()
    }

    /// Leases the most urgent waiting task, to be played with the newest weights.
    pub(in crate::state) fn lease(&mut self, id: &str, worker: &str, now: Duration) -> Option<Task<Pick>> {
        let task = self.next_task(worker)?;
        let (purpose, (example, epoch)) = (self.purpose(task.round), self.pick(task)?);
        let policy = self.latest.clone().filter(|_| purpose != Purpose::Demonstrate);
        let answered_row = self.answered_row(task, example.row);
        let non_personalized = answered_row.and_then(|row| self.answers.get(&row)).cloned();
        let reference = answered_row.and(self.reference.clone());

        let deadline = now + Duration::from_secs(self.recipe().actor.lease_seconds);
        self.live.waiting.remove(&task);
        self.live.actors_lost.clear();
        self.live.lap_start.get_or_insert(now);
        let lease = Lease {
            task,
            worker: worker.to_owned(),
            policy: policy.clone(),
            reference: reference.clone(),
            heard: now,
            deadline,
        };
        self.live.leases.by_id.insert(id.to_owned(), lease);
        Some(Task { purpose, example, epoch, policy, reference, non_personalized })
    }

    pub(in crate::state) fn has_lease(&self, id: &str) -> bool {
        self.live.leases.by_id.contains_key(id)
    }

    pub fn leases_of(&self, worker: &str) -> usize {
        self.live.leases.by_id.values().filter(|lease| lease.worker == worker).count()
    }

    pub(in crate::state) fn has_lost_tasks(&self) -> bool {
        !self.live.leases.losses.is_empty()
    }

    pub(in crate::state) fn renew(&mut self, id: &str, now: Duration) {
        self.live.leases.by_id.get_mut(id).into_iter().for_each(|lease| lease.heard = now);
    }

    /// A lease that has already ended is ignored, so nothing is trained on twice.
    pub(in crate::state) fn finish(&mut self, id: &str, outcome: Outcome) -> Vec<Event> {
        let Some(Lease { task, policy, .. }) = self.live.leases.by_id.remove(id) else { return Vec::new() };
        match outcome {
            Outcome::Unplayed => {
                self.live.waiting.insert(task);
                Vec::new()
            }
            Outcome::JobFailure(reason) => vec![Event::Held { hold: Hold::Failed(reason) }],
            Outcome::Failure(reason) => Vec::from_iter(self.fail_task(task, reason)),
            Outcome::Group { policy_version, .. } if policy_version != policy.map_or(0, |weights| weights.version) => {
                Vec::from_iter(self.fail_task(task, "it was played with other weights than it was leased with".into()))
            }
            Outcome::Group { group, non_personalized, .. } => {
                self.live.set_aside_in_a_row = 0;
                self.live.leases.losses.remove(&task);
                let row = self.pick(task).and_then(|(pick, _)| self.answered_row(task, pick.row));
                let answered = row.filter(|row| !self.answers.contains_key(row)).zip(non_personalized);
                answered
                    .map(|(row, answer)| Event::Answered { row, answer })
                    .into_iter()
                    .chain([Event::Gathered { task, group }])
                    .collect()
            }
        }
    }

    /// The leases that are overdue, or that no heartbeat has named since `silent_since`.
    pub(in crate::state) fn expired_leases(&self, now: Duration, silent_since: Duration) -> Vec<String> {
        let expired =
            self.live.leases.by_id.iter().filter(|(_, lease)| lease.deadline <= now || lease.heard < silent_since);
        expired.map(|(id, _)| id.clone()).collect()
    }

    pub(in crate::state) fn expire(&mut self, id: &str, now: Duration) -> Option<Event> {
        let Lease { task, deadline, .. } = self.live.leases.by_id.remove(id)?;
        if deadline <= now {
            return self.fail_task(task, "it took longer than actor.lease_seconds".into());
        }
        let losses = self.live.leases.losses.entry(task).or_default();
        *losses += 1;
        if *losses >= GUILTY_LOSSES {
            return self.fail_task(task, "actors keep dying on it".into());
        }
        self.live.waiting.insert(task);
        None
    }

    /// Puts the tasks of a worker that is leaving back in line.
    pub(in crate::state) fn release(&mut self, worker: &str) {
        let own = self.live.leases.by_id.extract_if(.., |_, lease| lease.worker == worker);
        self.live.waiting.extend(own.map(|(_, lease)| lease.task));
    }

    /// Tries the task again, or after enough tries sets its example aside and picks another.
    fn fail_task(&mut self, task: TaskId, reason: String) -> Option<Event> {
        if self.slots(task.round)?[task.index].failures + 1 < TRIES {
            return Some(Event::Failed { task });
        }
        self.live.leases.losses.remove(&task);
        self.live.set_aside_in_a_row += 1;
        if self.live.set_aside_in_a_row >= MOST_SET_ASIDE_IN_A_ROW {
            let reason = format!("{MOST_SET_ASIDE_IN_A_ROW} examples in a row failed, the last because {reason}");
            return Some(Event::Held { hold: Hold::Failed(reason) });
        }
        Some(Event::SetAside { task, row: self.pick(task)?.0.row, reason, replacement: self.next_pick(task.round) })
    }

    /// The row under which the reference model's answer is kept, if this task has one.
    fn answered_row(&self, task: TaskId, row: Row) -> Option<usize> {
        let train = &self.recipe().train;
        let keeps_answers = train.baseline != Baseline::None && train.non_personalized == Answerer::Reference;
        if let (Row::Train(row), Purpose::Train, true) = (row, self.purpose(task.round), keeps_answers) {
            Some(row)
        } else {
            None
        }
    }

    /// The task's example and epoch. Evaluation picks past the last row go round again with someone else's profile.
    fn pick(&mut self, task: TaskId) -> Option<(Pick, u64)> {
        let (pick, held_out) = (self.slots(task.round)?[task.index].pick, self.eval_count());
        let stream = match self.purpose(task.round) {
            Purpose::Demonstrate => "demonstrate",
            Purpose::Train => "train",
            Purpose::Evaluate => {
                return Some((
                    Pick { row: Row::Eval(pick as usize % held_out), swapped: pick as usize >= held_out },
                    0,
                ));
            }
        };
        let (row, epoch) = self.live.order.pick(self.spec.recipe.seed, stream, self.record.train.as_ref()?.count, pick);
        Some((Pick { row: Row::Train(row), swapped: false }, epoch))
    }
}
