//! One job's state, and how each event changes it. A snapshot stores it: add to it, and never change what is here.

mod blobs;
mod checkpoints;
mod leases;
mod rounds;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use forage_core::job::JobSpec;
use forage_core::metrics::mean;
use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Parts, Purpose, Weights};
use forage_core::trajectory::NonPersonalized;
use serde::{Deserialize, Serialize};

use self::checkpoints::Checkpoints;
use self::leases::Leases;
pub use self::leases::{Outcome, Pick};
pub use self::rounds::{Batch, Commit};
use super::order::Order;
use super::{Event, Gathered, Hold, Record, Report, Round, TaskId};

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub record: Arc<Record>,
    pub spec: Arc<JobSpec>,
    /// Its place in the order of submission.
    pub number: u64,
    /// Its place in the queue, which it takes anew when it is resumed.
    pub turn: u64,
    pub hold: Option<Hold>,
    pub latest: Option<Weights>,
    pub reference: Option<Weights>,
    pub checkpoints: Checkpoints,
    /// Of the weights and checkpoints that are kept.
    #[serde(default, skip_serializing_if = "Parts::is_empty")]
    parts: Parts,
    /// After a failure the stored weights may be what was damaged, so a learner publishes them again first.
    awaits_republish: bool,

    rounds: Vec<(Round, Vec<Slot>)>,
    /// The newest version whose batch has been opened.
    opened: u32,
    demonstration_picks: u64,
    training_picks: u64,
    evaluated: Option<u32>,
    answers: BTreeMap<usize, NonPersonalized>,

    /// How many reports are in the artifact store, and the ones after those.
    pub archived: usize,
    pub reports: VecDeque<Report>,
    /// Which report holds each version's batch.
    batch_reports: Vec<usize>,

    #[serde(skip)]
    live: Live,
}

/// What is not journalled. After a restart, every unfinished task is simply waiting again.
#[derive(Default)]
struct Live {
    waiting: BTreeSet<TaskId>,
    leases: Leases,
    order: Order,
    set_aside_in_a_row: usize,
    /// Learners that have died on this job since it last advanced.
    learners_lost: u32,
    /// When actors died on it, since a task was last leased.
    actors_lost: Vec<Duration>,
    /// When the last update or evaluation ended.
    lap_start: Option<Duration>,
    /// Weights and checkpoints that have been replaced.
    retired: BTreeSet<Artifact>,
    retired_parts: Parts,
}

#[derive(Serialize, Deserialize)]
struct Slot {
    pick: u64,
    failures: u32,
    group: Option<Gathered>,
    dropped: bool,
}

impl Slot {
    fn new(pick: u64) -> Self {
        Self { pick, failures: 0, group: None, dropped: false }
    }

    fn is_pending(&self) -> bool {
        self.group.is_none() && !self.dropped
    }
}

fn groups(slots: &[Slot]) -> Vec<Gathered> {
    slots.iter().filter_map(|slot| slot.group.clone()).collect()
}

pub fn mean_reward(groups: &[Gathered]) -> Option<f64> {
    mean(groups.iter().filter_map(|group| group.reward))
}

impl Job {
    pub(super) fn new(record: Arc<Record>, spec: Arc<JobSpec>, turn: u64) -> Self {
        let latest = record.initial.as_ref().map(|initial| initial.weights.clone());
        Self {
            reference: latest.clone().filter(|_| spec.recipe.warm_start.steps == 0),
            latest,
            record,
            spec,
            number: turn,
            turn,
            hold: None,
            checkpoints: Checkpoints::default(),
            parts: Parts::new(),
            awaits_republish: false,
            rounds: Vec::new(),
            opened: 0,
            demonstration_picks: 0,
            training_picks: 0,
            evaluated: None,
            answers: BTreeMap::new(),
            archived: 0,
            reports: VecDeque::new(),
            batch_reports: Vec::new(),
            live: Live::default(),
        }
    }

    pub(super) fn apply(&mut self, event: Event) {
        match event {
            Event::Submitted { .. } | Event::Purged {} => {}
            Event::Amended { spec } => self.spec = spec,
            Event::Held { hold } => {
                self.hold = Some(hold);
                self.start_afresh();
            }
            Event::Resumed {} => {
                let had_failed = matches!(self.hold.take(), Some(Hold::Failed(_)));
                self.awaits_republish |= had_failed && self.version() > 0;
            }
            Event::Opened { round, first_pick, tasks } => {
                self.rounds.push((round, (first_pick..).take(tasks).map(Slot::new).collect()));
                self.live.waiting.extend((0..tasks).map(|index| TaskId { round, index }));
                if let Round::Update(version) = round {
                    self.opened = version;
                    self.note_picks(round, first_pick + tasks as u64);
                }
            }
            Event::Gathered { task, group } => self.update_slot(task, |slot| slot.group = Some(group)),
            Event::Answered { row, answer } => drop(self.answers.insert(row, answer)),
            Event::Failed { task } => self.update_slot(task, |slot| slot.failures += 1),
            Event::SetAside { task, row, reason, replacement } => {
                self.reports.push_back(Report::SetAside { row, reason });
                self.update_slot(task, |slot| {
                    *slot = replacement.map_or(Slot { dropped: true, ..Slot::new(slot.pick) }, Slot::new)
                });
                replacement.into_iter().for_each(|pick| self.note_picks(task.round, pick + 1));
            }
            Event::Evaluated { version, seconds } => {
                let slots = self.close(Round::Eval(version)).unwrap_or_default();
                let (own, swapped) = slots.split_at(self.eval_count().min(slots.len()));
                self.checkpoints.score(version, mean_reward(&groups(own)));
                self.reports.push_back(Report::Evaluated {
                    version,
                    groups: groups(own),
                    swapped: groups(swapped),
                    seconds,
                });
                self.evaluated = Some(version);
            }
            Event::Committed { weights, checkpoint, parts, stats, seconds } => {
                let version = weights.version;
                let batch = self.close(Round::Update(version)).map(|slots| groups(&slots));
                let mut candidates = self.kept_weights();
                candidates.extend(checkpoint.iter().chain([&weights.artifact]).cloned());
                self.publish(weights, checkpoint, batch.as_deref().and_then(mean_reward));
                self.retire(candidates, parts);
                if let Some(groups) = batch {
                    self.batch_reports.push(self.report_count());
                    self.reports.push_back(Report::Updated { version, groups, stats, seconds });
                }
            }
            Event::Archived { reports } => {
                self.reports.drain(..reports.saturating_sub(self.archived).min(self.reports.len()));
                self.archived = self.archived.max(reports);
            }
        }
        if !self.needs_learner() || self.hold == Some(Hold::Cancelled) {
            self.answers.clear();
        }
    }

    fn publish(&mut self, weights: Weights, checkpoint: Option<Artifact>, reward: Option<f64>) {
        if let Some(state) = checkpoint {
            let score = reward.filter(|_| self.eval_count() == 0);
            self.checkpoints.add(weights.clone(), state, score, self.spec.recipe.learner.checkpoints_kept);
        }
        if weights.version == self.recipe().warm_start.steps {
            self.reference = Some(weights.clone());
        }
        if weights.version > self.version() {
            self.live.learners_lost = 0;
        }
        if weights.version >= self.version() {
            (self.latest, self.awaits_republish) = (Some(weights), false);
        }
    }

    /// Ends every lease, and puts each unfinished task in line.
    pub(super) fn start_afresh(&mut self) {
        let pending = self.rounds.iter().flat_map(|(round, slots)| {
            slots
                .iter()
                .enumerate()
                .filter(|(_, slot)| slot.is_pending())
                .map(|(index, _)| TaskId { round: *round, index })
        });
        self.live =
            Live { waiting: pending.collect(), retired: std::mem::take(&mut self.live.retired), ..Live::default() };
    }

    fn slots(&self, round: Round) -> Option<&[Slot]> {
        self.rounds.iter().find(|(open, _)| *open == round).map(|(_, slots)| slots.as_slice())
    }

    fn close(&mut self, round: Round) -> Option<Vec<Slot>> {
        let place = self.rounds.iter().position(|(open, _)| *open == round)?;
        Some(self.rounds.remove(place).1)
    }

    /// Changes a task, and puts it in line again if it is still to be done.
    fn update_slot(&mut self, task: TaskId, change: impl FnOnce(&mut Slot)) {
        let round = self.rounds.iter_mut().find(|(open, _)| *open == task.round);
        let Some(slot) = round.and_then(|(_, slots)| slots.get_mut(task.index)) else { return };
        change(slot);
        if slot.is_pending() {
            self.live.waiting.insert(task);
        } else {
            self.live.waiting.remove(&task);
        }
    }

    fn note_picks(&mut self, round: Round, total: u64) {
        match self.purpose(round) {
            Purpose::Demonstrate => self.demonstration_picks = total,
            Purpose::Train => self.training_picks = total,
            Purpose::Evaluate => {}
        }
    }

    fn purpose(&self, round: Round) -> Purpose {
        match round {
            Round::Eval(_) => Purpose::Evaluate,
            Round::Update(version) if self.recipe().is_warm_start(version) => Purpose::Demonstrate,
            Round::Update(_) => Purpose::Train,
        }
    }

    fn eval_count(&self) -> usize {
        self.record.eval.as_ref().map_or(0, |dataset| dataset.count)
    }

    pub fn recipe(&self) -> &Recipe {
        &self.spec.recipe
    }

    /// How many updates are committed.
    pub fn version(&self) -> u32 {
        self.latest.as_ref().map_or(0, |weights| weights.version)
    }

    pub fn report_count(&self) -> usize {
        self.archived + self.reports.len()
    }

    /// The tasks that wait for an actor, and those that one has.
    pub fn open_tasks(&self) -> [usize; 2] {
        [self.live.waiting.len(), self.live.leases.count()]
    }

    /// For how long it has had work out, since it last ended an update or an evaluation.
    pub fn lap_time(&self, now: Duration) -> Duration {
        now.saturating_sub(self.live.lap_start.unwrap_or(now))
    }

    pub fn needs_learner(&self) -> bool {
        self.version() < self.recipe().final_version() || self.awaits_republish
    }

    pub fn is_finished(&self) -> bool {
        !self.needs_learner() && !self.evaluation_is_due()
    }

    pub fn is_runnable(&self) -> bool {
        self.hold.is_none() && !self.is_finished()
    }
}
