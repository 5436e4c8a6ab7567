//! Drives the state machine directly, with a journal in memory and a clock that the test moves.

use std::time::Duration;

use forage_coordinator::state::{
    Assignment, Cluster, Commit, Dataset, Gathered, Heartbeat, Job, Outcome, Pick, Record, Refusal, Role, Row, Timing,
};
use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Parts, Task, UpdateStats, Weights};
use forage_core::trajectory::NonPersonalized;

pub const TRAIN_ROWS: usize = 6;
const EVAL_ROWS: usize = 2;
pub const SILENCE: Duration = Duration::from_secs(4);

/// The spec of a job with four steps of three groups each, after `change` has edited its recipe.
pub fn spec(change: impl FnOnce(&mut Recipe)) -> JobSpec {
    let mut recipe = Recipe::default();
    recipe.train.steps = 4;
    recipe.train.groups_per_step = 3;
    recipe.rollout.max_searches = 0;
    change(&mut recipe);
    JobSpec::of_recipe(recipe)
}

/// The version of the weights that a task is to be played with.
pub fn version_of(task: &Task<Pick>) -> u32 {
    task.policy.as_ref().map_or(0, |weights| weights.version)
}

/// The state machine never reads an artifact, so a readable name can stand in for the checksum.
fn artifact_named(name: &str) -> Artifact {
    Artifact { sha256: name.to_owned(), bytes: 0 }
}

fn dataset(count: usize) -> Dataset {
    Dataset { rows: artifact_named("rows"), index: artifact_named("index"), count }
}

/// The position of a group in `Harness::sent`, which is also the name of its artifact.
pub fn number_of(group: &Gathered) -> usize {
    group.artifact.sha256.parse().unwrap()
}

/// A lease as its actor holds it.
pub struct Lease {
    pub id: String,
    pub task: Task<Pick>,
}

impl Lease {
    pub fn row(&self) -> Row {
        self.task.example.row
    }
}

pub struct HeartbeatReply {
    pub assignment: Option<Assignment>,
    pub ended: Vec<String>,
}

#[derive(Default)]
pub struct Harness {
    pub cluster: Cluster,
    snapshot: Option<Vec<u8>>,
    /// The entries since the snapshot, as JSON.
    pub journal: Vec<String>,
    pub now: Duration,
    /// How many leaders there have been.
    pub terms: u32,
    /// The task of every group that an actor has sent.
    pub sent: Vec<Task<Pick>>,
}

impl Harness {
    pub fn new() -> Self {
        let mut harness = Self::default();
        harness.restart_leader(Duration::ZERO);
        harness
    }

    /// A cluster with one job, whose id is "job".
    pub fn with_job(change: impl FnOnce(&mut Recipe)) -> Self {
        let mut harness = Self::new();
        harness.submit("job", change);
        harness
    }

    /// The job has held-out rows if its recipe sets `data.eval`.
    pub fn submit(&mut self, id: &str, change: impl FnOnce(&mut Recipe)) {
        let spec = spec(change);
        let eval = if spec.recipe.evaluates() { Some(dataset(EVAL_ROWS)) } else { None };
        let record = Record { train: Some(dataset(TRAIN_ROWS)), eval, ..Record::default() };
        self.cluster.submit(id, record, spec, self.now);
    }

    /// The job that `with_job` submitted.
    pub fn job(&self) -> &Job {
        self.cluster.job("job").unwrap()
    }

    /// Makes every entry so far durable.
    pub fn flush(&mut self) {
        for entry in self.cluster.take_unwritten() {
            self.journal.push(serde_json::to_string(&entry).unwrap());
        }
    }

    pub fn take_snapshot(&mut self) {
        self.flush();
        self.snapshot = Some(serde_json::to_vec(&self.cluster).unwrap());
        self.journal.clear();
    }

    /// Replaces the leader with a new one, as after a crash. Whatever was not flushed is lost.
    pub fn restart_leader(&mut self, grace: Duration) {
        self.now = Duration::ZERO;
        self.terms += 1;
        let entries = self.journal.iter().map(|line| serde_json::from_str(line).unwrap());
        let timing = Timing { silence: SILENCE, grace, term: self.terms.to_string() };
        self.cluster = Cluster::restore(self.snapshot.as_deref(), entries, timing).unwrap();
        self.cluster.tick(self.now);
    }

    pub fn advance_clock(&mut self, time: Duration) {
        self.now += time;
        self.cluster.tick(self.now);
    }

    pub fn heartbeat(
        &mut self,
        worker: &str,
        role: Role,
        assignment: Option<Assignment>,
        leases: &[Lease],
    ) -> HeartbeatReply {
        let held = leases.iter().map(|lease| lease.id.clone()).collect();
        let heartbeat = Heartbeat { worker: worker.into(), role, assignment, held, draining: false };
        self.cluster.hear(&heartbeat, self.now);
        let (assignment, ended) = self.cluster.orders(&heartbeat);
        HeartbeatReply { assignment, ended }
    }

    pub fn lease(&mut self, job: &str, worker: &str) -> Option<Lease> {
        let (id, task) = self.cluster.lease(job, worker, self.now)?;
        Some(Lease { id, task })
    }

    /// Leases every task that the job will give to this actor.
    pub fn lease_all(&mut self, job: &str, worker: &str) -> Vec<Lease> {
        let mut leases = Vec::new();
        while let Some(lease) = self.lease(job, worker) {
            leases.push(lease);
        }
        leases
    }

    pub fn finish(&mut self, lease: &Lease) {
        self.finish_with_reward(lease, 0.5);
    }

    pub fn finish_all(&mut self, leases: &[Lease]) {
        for lease in leases {
            self.finish(lease);
        }
    }

    pub fn finish_with_reward(&mut self, lease: &Lease, reward: f64) {
        let number = self.sent.len();
        self.sent.push(lease.task.clone());
        let outcome = Outcome::Group {
            group: Gathered { artifact: artifact_named(&number.to_string()), reward: Some(reward), searches: None },
            policy_version: version_of(&lease.task),
            non_personalized: Some(NonPersonalized { answer: None, reward: 0.25 }),
        };
        self.cluster.finish(&lease.id, outcome, self.now);
    }

    pub fn fail(&mut self, lease: &Lease) {
        self.cluster.finish(&lease.id, Outcome::Failure("it broke".into()), self.now);
    }

    /// Leases and finishes the tasks that are waiting now.
    pub fn play_waiting_tasks(&mut self, job: &str) {
        let leases = self.lease_all(job, "actor");
        self.finish_all(&leases);
    }

    /// The task that a group was played for.
    pub fn task_of(&self, group: &Gathered) -> &Task<Pick> {
        &self.sent[number_of(group)]
    }

    pub fn commit(&mut self, job: &str, worker: &str, version: u32) -> Result<(), Refusal> {
        let weights = Weights { version, artifact: artifact_named(&format!("weights {version}")) };
        let saves_checkpoint = self.cluster.job(job)?.recipe().checkpoints_at(version);
        let checkpoint = if saves_checkpoint { Some(artifact_named(&format!("checkpoint {version}"))) } else { None };
        let commit = Commit { weights, checkpoint, parts: Parts::new(), stats: UpdateStats::default() };
        self.cluster.commit(job, worker, commit, self.now)
    }

    pub fn run_to_the_end(&mut self, id: &str) {
        for _ in 0..100 {
            self.play_waiting_tasks(id);
            let learner = self.cluster.workers_on(id, Role::Learner).next().cloned().unwrap_or_default();
            let next_version = self.cluster.job(id).unwrap().version() + 1;
            // The commit is refused while the batch is not ready, and after the last step.
            let _ = self.commit(id, &learner, next_version);
        }
        assert!(self.cluster.job(id).unwrap().is_finished());
    }
}
