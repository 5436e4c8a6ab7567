#![cfg(test)]

mod allow;
mod journal;
mod queue;
mod service;
mod simulation;
mod tasks;

use std::time::Duration;

use forage_coordinator::state::*;
use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Task, UpdateStats, Weights};
use forage_core::trajectory::NonPersonalized;

const ROWS: usize = 6;
const SILENCE: Duration = Duration::from_secs(4);

type Lease = (String, Task<Pick>);

fn spec(change: impl FnOnce(&mut Recipe)) -> JobSpec {
    let mut recipe = Recipe::default();
    (recipe.train.steps, recipe.train.groups_per_step, recipe.rollout.max_searches) = (4, 3, 0);
    change(&mut recipe);
    JobSpec::of_recipe(recipe)
}

fn version_of(task: &Task<Pick>) -> u32 {
    task.policy.as_ref().map_or(0, |weights| weights.version)
}

fn named(name: String) -> Artifact {
    Artifact { sha256: name, bytes: 0 }
}

/// The state machine, with a journal in memory and a clock that the test moves.
struct Harness {
    cluster: Cluster,
    snapshot: Option<Vec<u8>>,
    journal: Vec<String>,
    now: Duration,
    terms: u32,
    /// Every group that was sent, by the number in its artifact's name.
    sent: Vec<Task<Pick>>,
}

impl Harness {
    fn new() -> Self {
        let mut harness = Self {
            cluster: Cluster::default(),
            snapshot: None,
            journal: Vec::new(),
            now: Duration::ZERO,
            terms: 0,
            sent: Vec::new(),
        };
        harness.crash(Duration::ZERO);
        harness
    }

    fn with_job(change: impl FnOnce(&mut Recipe)) -> Self {
        let mut harness = Self::new();
        harness.submit("job", change);
        harness
    }

    /// A recipe with `data.eval` has two held-out rows.
    fn submit(&mut self, id: &str, change: impl FnOnce(&mut Recipe)) {
        let (spec, dataset) =
            (spec(change), |count| Dataset { rows: named("rows".into()), index: named("index".into()), count });
        let record = Record {
            train: Some(dataset(ROWS)),
            eval: spec.recipe.evaluates().then(|| dataset(2)),
            ..Record::default()
        };
        self.cluster.submit(id, record, spec, self.now);
    }

    fn job(&self) -> &Job {
        self.cluster.job("job").unwrap()
    }

    fn flush(&mut self) {
        self.journal.extend(self.cluster.take_unwritten().iter().map(|entry| serde_json::to_string(entry).unwrap()));
    }

    fn take_snapshot(&mut self) {
        self.flush();
        (self.snapshot, self.journal) = (Some(serde_json::to_vec(&self.cluster).unwrap()), Vec::new());
    }

    /// Loses whatever was not flushed.
    fn crash(&mut self, grace: Duration) {
        (self.now, self.terms) = (Duration::ZERO, self.terms + 1);
        let entries = self.journal.iter().map(|line| serde_json::from_str(line).unwrap());
        self.cluster = Cluster::restore(
            self.snapshot.as_deref(),
            entries,
            Timing { silence: SILENCE, grace, term: self.terms.to_string() },
        )
        .unwrap();
        self.cluster.tick(self.now);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.cluster.tick(self.now);
    }

    fn beat(
        &mut self,
        worker: &str,
        role: Role,
        assignment: Option<Assignment>,
        held: Vec<String>,
    ) -> (Option<Assignment>, Vec<String>) {
        let heartbeat = Heartbeat { worker: worker.into(), role, assignment, held, draining: false };
        self.cluster.hear(&heartbeat, self.now);
        self.cluster.orders(&heartbeat)
    }

    fn lease_all(&mut self, job: &str, worker: &str) -> Vec<Lease> {
        std::iter::from_fn(|| self.cluster.lease(job, worker, self.now)).collect()
    }

    fn finish(&mut self, lease: &Lease) {
        self.finish_with(lease, 0.5);
    }

    fn finish_with(&mut self, (id, task): &Lease, reward: f64) {
        let group = Gathered { artifact: named(self.sent.len().to_string()), reward: Some(reward), searches: None };
        let non_personalized = Some(NonPersonalized { answer: None, reward: 0.25 });
        self.sent.push(task.clone());
        self.cluster.finish(id, Outcome::Group { group, policy_version: version_of(task), non_personalized }, self.now);
    }

    fn task_of(&self, group: &Gathered) -> &Task<Pick> {
        &self.sent[group.artifact.sha256.parse::<usize>().unwrap()]
    }

    fn commit(&mut self, job: &str, worker: &str, version: u32) -> Result<(), Refusal> {
        let weights = Weights { version, artifact: named(format!("weights {version}")) };
        let checkpoint =
            self.cluster.job(job)?.recipe().checkpoints_at(version).then(|| named(format!("checkpoint {version}")));
        self.cluster.commit(
            job,
            worker,
            Commit { weights, checkpoint, parts: Default::default(), stats: UpdateStats::default() },
            self.now,
        )
    }

    fn run_to_the_end(&mut self, id: &str) {
        for _ in 0..100 {
            self.lease_all(id, "actor").iter().for_each(|lease| self.finish(lease));
            let learner = self.cluster.workers_on(id, Role::Learner).next().cloned().unwrap_or_default();
            let _ = self.commit(id, &learner, self.cluster.job(id).unwrap().version() + 1);
        }
        assert!(self.cluster.job(id).unwrap().is_finished());
    }
}
