//! Two jobs, three actors and two learners, under seeded schedules of every fault that the state machine can meet.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use forage_coordinator::state::*;
use forage_core::seed::Seed;
use forage_core::task::Purpose;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::{Harness, Lease, ROWS, SILENCE, version_of};

const SCHEDULES: u64 = 10_000;
const MOVES: usize = 250;
const JOBS: [&str; 2] = ["first", "second"];
const STEPS: u32 = 4;

struct Process {
    name: String,
    role: Role,
    assignment: Option<Assignment>,
    leases: Vec<Lease>,
    /// A learner's own, once it has restored.
    version: Option<u32>,
}

struct World {
    harness: Harness,
    processes: Vec<Process>,
    births: usize,
    /// Each batch that a learner was given, by job and version.
    given: HashMap<(String, u32), Vec<Gathered>>,
    /// The groups that were acknowledged while their lease was live.
    acknowledged: Vec<usize>,
    deleted: HashSet<(String, String)>,
}

fn batch(job: &Job, version: u32) -> Option<Vec<Gathered>> {
    match job.batch(version)? {
        Batch::Ready(groups) => Some(groups),
        Batch::Reported(index) => match &job.reports[index] {
            Report::Updated { groups, version: reported, .. } if *reported == version => Some(groups.clone()),
            other => panic!("version {version} points at {other:?}"),
        },
    }
}

impl World {
    fn spawn(&mut self, role: Role) -> Process {
        self.births += 1;
        Process { name: self.births.to_string(), role, assignment: None, leases: Vec::new(), version: None }
    }

    /// Whether a reply reaches its caller. The leader may crash with none, some or all of the decision written.
    fn reply(&mut self, rng: &mut impl Rng) -> bool {
        let written = self.harness.journal.len();
        self.harness.flush();
        if rng.random_ratio(1, 60) {
            self.harness.journal.truncate(rng.random_range(written..=self.harness.journal.len()));
            self.harness.crash(SILENCE / 4);
            return false;
        }
        !rng.random_ratio(1, 30)
    }

    fn beat(&mut self, process: &mut Process, rng: &mut impl Rng) {
        let held = process.leases.iter().map(|(id, _)| id.clone()).collect();
        let (assignment, ended) = self.harness.beat(&process.name, process.role, process.assignment.clone(), held);
        if self.reply(rng) {
            process.version = process.version.filter(|_| assignment == process.assignment);
            process.assignment = assignment;
            // A result may already be on its way.
            process.leases.retain(|(id, _)| !ended.contains(id) || rng.random_bool(0.5));
        }
    }

    fn act(&mut self, actor: &mut Process, rng: &mut impl Rng) {
        if actor.leases.is_empty() || rng.random_ratio(1, 3) {
            let lease = actor
                .assignment
                .as_ref()
                .and_then(|own| self.harness.cluster.lease(&own.job, &actor.name, self.harness.now));
            if self.reply(rng) {
                actor.leases.extend(lease);
            }
            return;
        }
        let lease = actor.leases.swap_remove(rng.random_range(0..actor.leases.len()));
        let accepted = self.harness.cluster.has_lease(&lease.0).then_some(self.harness.sent.len());
        // One row nearly always fails.
        let fails = rng.random_bool(if lease.1.example.row == Row::Train(0) { 0.7 } else { 0.03 });
        if fails {
            self.harness.cluster.finish(&lease.0, Outcome::Failure("it broke".into()), self.harness.now);
        } else {
            self.harness.finish(&lease);
        }
        if self.reply(rng) {
            self.acknowledged.extend(accepted.filter(|_| !fails));
        } else {
            actor.leases.push(lease);
        }
    }

    fn learn(&mut self, learner: &mut Process, rng: &mut impl Rng) {
        let Some(Assignment { job: id, .. }) = learner.assignment.clone() else { return };
        let job = self.harness.cluster.job(&id).unwrap();
        // Any checkpoint may be damaged.
        let restore = || {
            job.checkpoints
                .newest_first()
                .find(|_| rng.random_bool(0.8))
                .map_or(0, |checkpoint| checkpoint.weights.version)
        };
        let (next, committed) = (*learner.version.get_or_insert_with(restore) + 1, job.version());
        let Some(groups) = batch(job, next) else { return };
        assert_eq!(
            self.given.entry((id.clone(), next)).or_insert(groups.clone()),
            &groups,
            "a replay got another batch"
        );
        let outcome = if next >= committed { self.harness.commit(&id, &learner.name, next) } else { Ok(()) };
        if self.reply(rng) {
            learner.version = outcome.ok().map(|()| next);
        }
    }

    fn step(&mut self, rng: &mut impl Rng) {
        let mut process = self.processes.swap_remove(rng.random_range(0..self.processes.len()));
        let (job, now) = (*JOBS.choose(rng).unwrap(), self.harness.now);
        match rng.random_range(0..100) {
            0..2 => process = self.spawn(process.role),
            2 => {
                self.harness.cluster.leave(&process.name, now);
                process = self.spawn(process.role);
            }
            3 => self.harness.take_snapshot(),
            4 => drop(self.harness.cluster.hold(job, Hold::Paused, now)),
            5..9 => self.harness.cluster.resume(job, now).unwrap(),
            9..15 => self.harness.pass(Duration::from_millis(rng.random_range(0..2000))),
            15..35 => self.beat(&mut process, rng),
            _ if process.role == Role::Actor => self.act(&mut process, rng),
            _ => self.learn(&mut process, rng),
        }
        self.processes.push(process);
        self.harness.flush();
        self.deleted
            .extend(self.harness.cluster.take_garbage().into_iter().map(|(job, artifact)| (job, artifact.sha256)));
        for id in JOBS {
            let job = self.harness.cluster.job(id).unwrap();
            assert!(self.harness.cluster.workers_on(id, Role::Learner).count() <= 1);
            assert!(
                job.blobs_in_use().into_iter().all(|blob| !self.deleted.contains(&(id.into(), blob.sha256))),
                "something in use was deleted"
            );
        }
    }

    /// Returns the numbers of the groups that the job used.
    fn check(&self, id: &str) -> Vec<usize> {
        let job = self.harness.cluster.job(id).unwrap();
        let (mut rows, mut trained, mut used, mut versions) = (Vec::new(), HashSet::new(), Vec::new(), Vec::new());
        for report in &job.reports {
            match report {
                Report::SetAside { row: Row::Train(row), .. } => rows.push(*row),
                Report::SetAside { .. } => {}
                Report::Evaluated { groups, .. } => used.extend(groups),
                Report::Updated { version, groups, .. } => {
                    assert_eq!((groups.len(), self.given.get(&(id.into(), *version)).unwrap_or(groups)), (2, groups));
                    for task in groups.iter().map(|group| self.harness.task_of(group)) {
                        let (Row::Train(row), Purpose::Train) = (task.example.row, task.purpose) else {
                            panic!("{task:?} was trained on")
                        };
                        assert!(trained.insert((task.epoch, row)), "trained twice");
                        assert!(version - 1 - version_of(task) <= job.recipe().train.max_lag, "too stale");
                        rows.push(row);
                    }
                    versions.push(*version);
                    used.extend(groups);
                }
            }
        }
        let mut order = Order::default();
        let mut expected: Vec<usize> =
            (0..rows.len() as u64).map(|pick| order.pick(job.recipe().seed, "train", ROWS, pick).0).collect();
        expected.sort_unstable();
        rows.sort_unstable();
        assert_eq!((rows, versions), (expected, (1..=STEPS).collect()), "an example was skipped");
        used.iter().map(|group| group.artifact.sha256.parse().unwrap()).collect()
    }
}

#[test]
fn under_any_faults_each_example_trains_once_within_the_lag_and_nothing_acknowledged_is_lost() {
    let (mut crashes, mut updates, mut set_aside) = (0, 0, 0);
    for schedule in 0..SCHEDULES {
        let mut rng = Seed::new(schedule).rng();
        let mut world = World {
            harness: Harness::new(),
            processes: Vec::new(),
            births: 0,
            given: HashMap::new(),
            acknowledged: Vec::new(),
            deleted: HashSet::new(),
        };
        for id in JOBS {
            world.harness.submit(id, |recipe| {
                (recipe.seed, recipe.train.steps, recipe.train.groups_per_step) = (schedule, STEPS, 2);
                (recipe.train.max_lag, recipe.learner.checkpoint_every) =
                    (rng.random_range(0..3), rng.random_range(1..3));
                (recipe.learner.checkpoints_kept, recipe.data.eval) = (2, rng.random_bool(0.3).then(|| "rows".into()));
            });
        }
        world.harness.flush();
        world.processes =
            [Role::Actor, Role::Actor, Role::Actor, Role::Learner, Role::Learner].map(|role| world.spawn(role)).into();
        (0..MOVES).for_each(|_| world.step(&mut rng));
        (crashes, updates) = (crashes + world.harness.terms - 1, updates + world.given.len());

        world.harness.crash(Duration::ZERO);
        for id in JOBS {
            let version = world.harness.cluster.job(id).unwrap().version();
            world.harness.cluster.resume(id, Duration::ZERO).unwrap();
            let _ = world.harness.commit(id, "", version);
            world.harness.run_to_the_end(id);
            set_aside += world
                .harness
                .cluster
                .job(id)
                .unwrap()
                .reports
                .iter()
                .filter(|report| matches!(report, Report::SetAside { .. }))
                .count();
        }
        let used: HashSet<usize> = JOBS.iter().flat_map(|id| world.check(id)).collect();
        assert!(world.acknowledged.iter().all(|group| used.contains(group)), "schedule {schedule} lost a group");
    }
    println!("{crashes} crashes of the leader, {updates} updates under faults, {set_aside} examples set aside");
    assert!(
        u64::from(crashes) > SCHEDULES && updates as u64 > 2 * SCHEDULES && set_aside > 1000,
        "the schedules are too tame"
    );
}
