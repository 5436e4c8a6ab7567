//! The job as a pure state machine. The methods in `decide` turn a request and the time into events, and
//! [`State::apply`] folds events in, both live and when the journal is replayed.
//!
//! Leases are the only thing not journalled: after a restart, every unfinished task is simply waiting again.

mod decide;
mod event;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Purpose, Weights};
use forage_core::trajectory::NonPersonalized;

pub use self::decide::{Commit, LeaseId};
pub use self::event::{Event, Report, Round, TaskId};
use crate::Examples;

/// The newest, and one to fall back on.
const CHECKPOINTS_KEPT: usize = 2;

pub struct State {
    recipe: Arc<Recipe>,
    examples: Arc<Examples>,
    rounds: BTreeMap<Round, Vec<Slot>>,
    /// The newest version whose batch has been opened.
    opened: u32,
    demonstration_picks: u64,
    training_picks: u64,
    evaluated: Option<u32>,
    initial: Option<Weights>,
    latest: Option<Weights>,
    reference: Option<Weights>,
    checkpoints: BTreeMap<u32, Artifact>,
    answers: HashMap<String, NonPersonalized>,
    reports: Vec<Report>,

    waiting: BTreeSet<TaskId>,
    leases: BTreeMap<LeaseId, Lease>,
    next_lease: LeaseId,
    set_aside_in_a_row: usize,
    /// When the last update or evaluation ended.
    lap_start: Duration,
    failure: Option<String>,
}

struct Slot {
    pick: u64,
    failures: u32,
    outcome: Outcome,
}

#[derive(PartialEq)]
enum Outcome {
    Pending,
    Gathered(Artifact),
    Dropped,
}

struct Lease {
    task: TaskId,
    policy: Option<Weights>,
    deadline: Duration,
}

impl Slot {
    fn new(pick: u64) -> Self {
        Self { pick, failures: 0, outcome: Outcome::Pending }
    }
}

fn groups(slots: &[Slot]) -> Vec<Artifact> {
    let gathered = |slot: &Slot| if let Outcome::Gathered(group) = &slot.outcome { Some(group.clone()) } else { None };
    slots.iter().filter_map(gathered).collect()
}

impl State {
    pub fn new(recipe: Arc<Recipe>, examples: Arc<Examples>) -> Self {
        Self {
            recipe,
            examples,
            rounds: BTreeMap::new(),
            opened: 0,
            demonstration_picks: 0,
            training_picks: 0,
            evaluated: None,
            initial: None,
            latest: None,
            reference: None,
            checkpoints: BTreeMap::new(),
            answers: HashMap::new(),
            reports: Vec::new(),
            waiting: BTreeSet::new(),
            leases: BTreeMap::new(),
            next_lease: 0,
            set_aside_in_a_row: 0,
            lap_start: Duration::ZERO,
            failure: None,
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Seeded { weights } => {
                self.initial = Some(Weights { version: 0, artifact: weights });
                self.latest = self.initial.clone();
                self.reference = self.initial.clone().filter(|_| self.recipe.warm_start.steps == 0);
            }
            Event::Opened { round, first_pick, tasks } => {
                self.rounds.insert(round, (first_pick..).take(tasks).map(Slot::new).collect());
                self.waiting.extend((0..tasks).map(|index| TaskId { round, index }));
                if let Round::Update(version) = round {
                    self.opened = version;
                    self.note_picks(round, first_pick + tasks as u64);
                }
            }
            Event::Gathered { task, group } => self.update_slot(task, |slot| slot.outcome = Outcome::Gathered(group)),
            Event::Answered { example_id, answer } => drop(self.answers.insert(example_id, answer)),
            Event::Failed { task } => self.update_slot(task, |slot| slot.failures += 1),
            Event::SetAside { task, example_id, reason, replacement } => {
                self.reports.push(Report::SetAside { example_id, reason });
                match replacement {
                    Some(pick) => {
                        self.update_slot(task, |slot| *slot = Slot::new(pick));
                        self.note_picks(task.round, pick + 1);
                    }
                    None => self.update_slot(task, |slot| slot.outcome = Outcome::Dropped),
                }
            }
            Event::Evaluated { version, seconds } => {
                let slots = self.rounds.remove(&Round::Eval(version)).unwrap_or_default();
                let (own, swapped) = slots.split_at(self.examples.eval_count().min(slots.len()));
                self.reports.push(Report::Evaluated {
                    version,
                    groups: groups(own),
                    swapped: groups(swapped),
                    seconds,
                });
                self.evaluated = Some(version);
            }
            Event::Committed { weights, checkpoint, stats, seconds } => {
                let version = weights.version;
                if let Some(slots) = self.rounds.remove(&Round::Update(version)) {
                    self.reports.push(Report::Updated { version, groups: groups(&slots), stats, seconds });
                }
                self.checkpoints.extend(checkpoint.map(|checkpoint| (version, checkpoint)));
                if self.checkpoints.len() > CHECKPOINTS_KEPT {
                    self.checkpoints.pop_first();
                }
                if version == self.recipe.warm_start.steps {
                    self.reference = Some(weights.clone());
                }
                if version >= self.version() {
                    self.latest = Some(weights);
                }
            }
        }
    }

    /// Changes a task, and puts it in line again if it is still to be done.
    fn update_slot(&mut self, task: TaskId, change: impl FnOnce(&mut Slot)) {
        let Some(slot) = self.rounds.get_mut(&task.round).and_then(|slots| slots.get_mut(task.index)) else { return };
        change(slot);
        if slot.outcome == Outcome::Pending {
            self.waiting.insert(task);
        } else {
            self.waiting.remove(&task);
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
            Round::Update(version) if self.recipe.is_warm_start(version) => Purpose::Demonstrate,
            Round::Update(_) => Purpose::Train,
        }
    }

    /// How many updates are committed.
    pub fn version(&self) -> u32 {
        self.latest.as_ref().map_or(0, |weights| weights.version)
    }

    pub fn initial(&self) -> Option<&Weights> {
        self.initial.as_ref()
    }

    pub fn latest(&self) -> Option<&Weights> {
        self.latest.as_ref()
    }

    pub fn reference(&self) -> Option<&Weights> {
        self.reference.as_ref()
    }

    /// Newest first.
    pub fn checkpoints(&self) -> Vec<Weights> {
        self.checkpoints
            .iter()
            .rev()
            .map(|(&version, artifact)| Weights { version, artifact: artifact.clone() })
            .collect()
    }

    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn is_finished(&self) -> bool {
        self.version() >= self.recipe.final_version() && !self.evaluation_is_due()
    }

    /// The groups that make `version`, in the order of their tasks, once they are all in and it is their turn.
    pub fn batch(&self, version: u32) -> Option<Vec<Artifact>> {
        if version == self.version() + 1 && !self.evaluation_is_due() {
            return self.complete_round(Round::Update(version)).map(groups);
        }
        self.reports.iter().rev().find_map(|report| match report {
            Report::Updated { version: made, groups, .. } if *made == version => Some(groups.clone()),
            _ => None,
        })
    }

    fn complete_round(&self, round: Round) -> Option<&[Slot]> {
        let slots = self.rounds.get(&round)?;
        slots.iter().all(|slot| slot.outcome != Outcome::Pending).then_some(slots)
    }

    fn evaluation_is_due(&self) -> bool {
        let Some(step) = self.recipe.step_of(self.version()) else { return false };
        let scheduled = step.is_multiple_of(self.recipe.eval.every) || step == self.recipe.train.steps;
        let begun = self.rounds.contains_key(&Round::Eval(self.version()));
        begun || (scheduled && self.examples.eval_count() > 0 && self.evaluated != Some(self.version()))
    }

    /// The weights and checkpoints that someone may still ask for.
    pub fn weights_in_use(&self) -> BTreeSet<Artifact> {
        let leased = self.leases.values().filter_map(|lease| lease.policy.as_ref());
        let weights =
            leased.chain(&self.initial).chain(&self.latest).chain(&self.reference).map(|weights| &weights.artifact);
        weights.chain(self.checkpoints.values()).cloned().collect()
    }

    /// Every group ever gathered. They are the run's record, and what a recovering learner replays.
    pub fn groups_in_use(&self) -> BTreeSet<Artifact> {
        let reported = self.reports.iter().flat_map(|report| match report {
            Report::Updated { groups, .. } => groups.clone(),
            Report::Evaluated { groups, swapped, .. } => [groups.as_slice(), swapped].concat(),
            Report::SetAside { .. } => Vec::new(),
        });
        reported.chain(self.rounds.values().flat_map(|slots| groups(slots))).collect()
    }
}
