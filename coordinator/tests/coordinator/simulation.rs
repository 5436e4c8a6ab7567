//! Two jobs, three actors and two learners, under seeded schedules of every fault that the state machine can meet.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use forage_coordinator::state::{Assignment, Batch, Gathered, Hold, Job, Order, Report, Role, Row};
use forage_core::seed::Seed;
use forage_core::task::Purpose;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::harness::{Harness, Lease, SILENCE, TRAIN_ROWS, number_of, version_of};

const SCHEDULES: u64 = 10_000;
const MOVES_PER_SCHEDULE: usize = 250;
const JOBS: [&str; 2] = ["first", "second"];
const STEPS: u32 = 4;
const GROUPS_PER_STEP: usize = 2;

/// A worker, with what it believes about its job. That may be out of date.
struct Process {
    name: String,
    role: Role,
    assignment: Option<Assignment>,
    leases: Vec<Lease>,
    /// The version that a learner holds, once it has restored a checkpoint.
    version: Option<u32>,
}

/// One run of the cluster under one schedule.
struct Simulation {
    harness: Harness,
    processes: Vec<Process>,
    processes_started: usize,
    /// Each batch that a learner was given, by job and version.
    batches_given: HashMap<(String, u32), Vec<Gathered>>,
    /// The numbers of the groups that were acknowledged while their lease was active.
    acknowledged_groups: Vec<usize>,
    /// The artifacts that were handed out as garbage, as pairs of a job and a name.
    deleted: HashSet<(String, String)>,
}

/// The groups that a learner would get for a version.
fn batch_of(job: &Job, version: u32) -> Option<Vec<Gathered>> {
    match job.batch(version)? {
        Batch::Ready(groups) => Some(groups),
        Batch::Reported(index) => match &job.reports[index] {
            Report::Updated { groups, version: reported, .. } if *reported == version => Some(groups.clone()),
            other => panic!("version {version} points at {other:?}"),
        },
    }
}

/// The version that a learner restores. Any checkpoint may be damaged, and it then tries the one before.
fn restored_version(job: &Job, rng: &mut impl Rng) -> u32 {
    for checkpoint in job.checkpoints.newest_first() {
        let is_intact = rng.random_bool(0.8);
        if is_intact {
            return checkpoint.weights.version;
        }
    }
    0
}

// Running under faults.
impl Simulation {
    fn new(seed: u64, rng: &mut impl Rng) -> Self {
        let mut harness = Harness::new();
        for id in JOBS {
            harness.submit(id, |recipe| {
                recipe.seed = seed;
                recipe.train.steps = STEPS;
                recipe.train.groups_per_step = GROUPS_PER_STEP;
                recipe.train.max_lag = rng.random_range(0..3);
                recipe.learner.checkpoint_every = rng.random_range(1..3);
                recipe.learner.checkpoints_kept = 2;
                recipe.data.eval = if rng.random_bool(0.3) { Some("rows".into()) } else { None };
            });
        }
        harness.flush();

        let mut simulation = Self {
            harness,
            processes: Vec::new(),
            processes_started: 0,
            batches_given: HashMap::new(),
            acknowledged_groups: Vec::new(),
            deleted: HashSet::new(),
        };
        for role in [Role::Actor, Role::Actor, Role::Actor, Role::Learner, Role::Learner] {
            let process = simulation.start_process(role);
            simulation.processes.push(process);
        }
        simulation
    }

    fn start_process(&mut self, role: Role) -> Process {
        self.processes_started += 1;
        Process { name: self.processes_started.to_string(), role, assignment: None, leases: Vec::new(), version: None }
    }

    /// Makes one random thing happen, to a random process or a random job.
    fn make_move(&mut self, rng: &mut impl Rng) {
        let mut process = self.processes.swap_remove(rng.random_range(0..self.processes.len()));
        let job = *JOBS.choose(rng).unwrap();
        let now = self.harness.now;
        match rng.random_range(0..100) {
            // The process dies without a word, and a new one replaces it.
            0..2 => process = self.start_process(process.role),
            // The process shuts down in good order, and a new one replaces it.
            2 => {
                self.harness.cluster.leave(&process.name, now);
                process = self.start_process(process.role);
            }
            3 => self.harness.take_snapshot(),
            4 => {
                // Pausing is refused if the job has finished.
                let _ = self.harness.cluster.hold(job, Hold::Paused, now);
            }
            5..9 => self.harness.cluster.resume(job, now).unwrap(),
            9..15 => self.harness.advance_clock(Duration::from_millis(rng.random_range(0..2000))),
            15..35 => self.send_heartbeat(&mut process, rng),
            _ if process.role == Role::Actor => self.move_actor(&mut process, rng),
            _ => self.move_learner(&mut process, rng),
        }
        self.processes.push(process);
        self.harness.flush();
        for (job, artifact) in self.harness.cluster.take_garbage() {
            self.deleted.insert((job, artifact.sha256));
        }
    }

    /// Writes the last call's entries to the journal, and returns whether the reply reaches the caller. The leader may
    /// crash with none, some or all of the entries written, and the network may lose the reply.
    fn reply_arrives(&mut self, rng: &mut impl Rng) -> bool {
        let written_before = self.harness.journal.len();
        self.harness.flush();
        let leader_crashes = rng.random_ratio(1, 60);
        if leader_crashes {
            let written = rng.random_range(written_before..=self.harness.journal.len());
            self.harness.journal.truncate(written);
            self.harness.restart_leader(SILENCE / 4);
            return false;
        }
        let reply_is_lost = rng.random_ratio(1, 30);
        !reply_is_lost
    }

    fn send_heartbeat(&mut self, process: &mut Process, rng: &mut impl Rng) {
        let reply = self.harness.heartbeat(&process.name, process.role, process.assignment.clone(), &process.leases);
        if !self.reply_arrives(rng) {
            return;
        }
        if reply.assignment != process.assignment {
            process.assignment = reply.assignment;
            process.version = None;
        }
        // Half of the ended leases are kept, as if their results were already on the way.
        process.leases.retain(|lease| !reply.ended.contains(&lease.id) || rng.random_bool(0.5));
    }

    fn move_actor(&mut self, actor: &mut Process, rng: &mut impl Rng) {
        if actor.leases.is_empty() || rng.random_ratio(1, 3) {
            self.ask_for_lease(actor, rng);
        } else {
            self.finish_a_lease(actor, rng);
        }
    }

    fn ask_for_lease(&mut self, actor: &mut Process, rng: &mut impl Rng) {
        let lease = match &actor.assignment {
            Some(assignment) => self.harness.lease(&assignment.job, &actor.name),
            None => None,
        };
        if self.reply_arrives(rng) {
            actor.leases.extend(lease);
        }
    }

    fn finish_a_lease(&mut self, actor: &mut Process, rng: &mut impl Rng) {
        let lease = actor.leases.swap_remove(rng.random_range(0..actor.leases.len()));
        let lease_was_active = self.harness.cluster.has_lease(&lease.id);
        let group_number = self.harness.sent.len();

        // One row fails most of the time, so that it often gets set aside.
        let failure_rate = if lease.row() == Row::Train(0) { 0.7 } else { 0.03 };
        let fails = rng.random_bool(failure_rate);
        if fails {
            self.harness.fail(&lease);
        } else {
            self.harness.finish(&lease);
        }

        if !self.reply_arrives(rng) {
            // The actor will send an outcome again.
            actor.leases.push(lease);
        } else if lease_was_active && !fails {
            self.acknowledged_groups.push(group_number);
        }
    }

    fn move_learner(&mut self, learner: &mut Process, rng: &mut impl Rng) {
        let Some(Assignment { job: id, .. }) = learner.assignment.clone() else { return };
        let job = self.harness.cluster.job(&id).unwrap();
        let version = match learner.version {
            Some(version) => version,
            None => restored_version(job, rng),
        };
        learner.version = Some(version);

        let next_version = version + 1;
        let Some(groups) = batch_of(job, next_version) else { return };
        let first_given = self.batches_given.entry((id.clone(), next_version)).or_insert(groups.clone());
        assert_eq!(*first_given, groups, "a replay got another batch");

        // A learner that is catching up commits nothing until it reaches the job's version.
        let is_catching_up = next_version < job.version();
        let outcome = if is_catching_up { Ok(()) } else { self.harness.commit(&id, &learner.name, next_version) };
        if self.reply_arrives(rng) {
            learner.version = if outcome.is_ok() { Some(next_version) } else { None };
        }
    }

    /// Restarts the leader once more, and runs both jobs to their end with no further faults.
    fn finish_jobs(&mut self) {
        self.harness.restart_leader(Duration::ZERO);
        for id in JOBS {
            let version = self.harness.cluster.job(id).unwrap().version();
            self.harness.cluster.resume(id, Duration::ZERO).unwrap();
            // A job that had failed waits for its weights to be published again. Version 0 needs none, and is refused.
            let _ = self.harness.commit(id, "", version);
            self.harness.run_to_the_end(id);
        }
    }
}

// Checking the invariants.
impl Simulation {
    fn job(&self, id: &str) -> &Job {
        self.harness.cluster.job(id).unwrap()
    }

    fn check_after_move(&self) {
        for id in JOBS {
            assert!(self.harness.cluster.workers_on(id, Role::Learner).count() <= 1);
            for blob in self.job(id).blobs_in_use() {
                assert!(!self.deleted.contains(&(id.into(), blob.sha256)), "something in use was deleted");
            }
        }
    }

    /// Every version is reported once and in order, with the batch that its learner was given, and none is too stale.
    fn check_updates(&self, id: &str) {
        let job = self.job(id);
        let mut versions = Vec::new();
        for report in &job.reports {
            let Report::Updated { version, groups, .. } = report else { continue };
            assert_eq!(groups.len(), GROUPS_PER_STEP);
            if let Some(given) = self.batches_given.get(&(id.into(), *version)) {
                assert_eq!(given, groups);
            }
            for group in groups {
                let lag = version - 1 - version_of(self.harness.task_of(group));
                assert!(lag <= job.recipe().train.max_lag, "too stale");
            }
            versions.push(*version);
        }
        assert_eq!(versions, Vec::from_iter(1..=STEPS));
    }

    /// Each example of the seeded order is either trained on once or set aside, up to where the job got.
    fn check_examples(&self, id: &str) {
        let job = self.job(id);
        let mut used_rows = Vec::new();
        let mut trained = HashSet::new();
        for report in &job.reports {
            match report {
                Report::SetAside { row: Row::Train(row), .. } => used_rows.push(*row),
                Report::Updated { groups, .. } => {
                    for group in groups {
                        let task = self.harness.task_of(group);
                        assert_eq!(task.purpose, Purpose::Train, "{task:?} was trained on");
                        let Row::Train(row) = task.example.row else { panic!("{task:?} was trained on") };
                        let is_first_time = trained.insert((task.epoch, row));
                        assert!(is_first_time, "trained twice");
                        used_rows.push(row);
                    }
                }
                Report::SetAside { .. } | Report::Evaluated { .. } => {}
            }
        }

        let mut order = Order::default();
        let mut expected_rows = Vec::new();
        for pick in 0..used_rows.len() as u64 {
            let (row, _epoch) = order.pick(job.recipe().seed, "train", TRAIN_ROWS, pick);
            expected_rows.push(row);
        }
        used_rows.sort_unstable();
        expected_rows.sort_unstable();
        assert_eq!(used_rows, expected_rows, "an example was skipped");
    }

    fn reports_of_both_jobs(&self) -> impl Iterator<Item = &Report> {
        JOBS.iter().flat_map(|id| &self.job(id).reports)
    }

    fn every_acknowledged_group_was_used(&self) -> bool {
        let mut used = HashSet::new();
        for report in self.reports_of_both_jobs() {
            if let Report::Updated { groups, .. } | Report::Evaluated { groups, .. } = report {
                used.extend(groups.iter().map(number_of));
            }
        }
        self.acknowledged_groups.iter().all(|number| used.contains(number))
    }
}

#[test]
fn under_any_faults_each_example_trains_once_within_the_lag_and_nothing_acknowledged_is_lost() {
    let mut crashes = 0;
    let mut updates = 0;
    let mut set_aside = 0;
    for schedule in 0..SCHEDULES {
        let mut rng = Seed::new(schedule).rng();
        let mut simulation = Simulation::new(schedule, &mut rng);
        for _ in 0..MOVES_PER_SCHEDULE {
            simulation.make_move(&mut rng);
            simulation.check_after_move();
        }
        crashes += u64::from(simulation.harness.terms - 1);
        updates += simulation.batches_given.len() as u64;

        simulation.finish_jobs();
        for id in JOBS {
            simulation.check_updates(id);
            simulation.check_examples(id);
        }
        assert!(simulation.every_acknowledged_group_was_used(), "schedule {schedule} lost a group");
        let reports = simulation.reports_of_both_jobs();
        set_aside += reports.filter(|report| matches!(report, Report::SetAside { .. })).count();
    }
    println!("{crashes} crashes of the leader, {updates} updates under faults, {set_aside} examples set aside");
    assert!(crashes > SCHEDULES && updates > 2 * SCHEDULES && set_aside > 1000, "the schedules are too tame");
}
