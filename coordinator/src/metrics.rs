//! What the leader tells Prometheus of the cluster. Only jobs that can run have series.

use std::convert::Infallible;
use std::time::Duration;

use forage_proto::v1::JobState;
use forage_service::metrics::{Counter, Gauge};

use crate::Leader;
use crate::service::job_state;
use crate::state::{Cluster, Job, Role};

const INTERVAL: Duration = Duration::from_millis(500);

pub(crate) const LEADS: Gauge = Gauge("leader", "1 on the coordinator that leads, and 0 on a standby");
const EXPIRED_LEASES: Counter = Counter("expired_leases", "Tasks taken back from an actor that was silent or overdue");
const JOBS: Gauge = Gauge("jobs", "Jobs, by state");
const WORKERS: Gauge = Gauge("workers", "Workers that the leader hears from");
const TASKS: Gauge = Gauge("job_tasks", "A job's tasks that wait for an actor, and those that one has");
const STEP: Gauge = Gauge("job_step", "The steps that a job has made");
const LAST_STEP: Gauge = Gauge("job_last_step", "The steps that a job is to make");
const STEP_AGE: Gauge = Gauge("job_step_age_seconds", "How long a job has been on its current step or evaluation");
const HELD_OUT: Gauge = Gauge("job_held_out_reward", "The reward of a job's latest evaluation after an update");

impl Leader {
    pub(crate) async fn keep_reporting(&self) -> Infallible {
        let mut expired = 0;
        loop {
            let _ = self.ledger.peek(|cluster, now| {
                report(cluster, now);
                EXPIRED_LEASES.add(&[], (cluster.expired_leases() - expired) as f64);
                expired = cluster.expired_leases();
            });
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

pub(crate) fn step_down() {
    [JOBS, WORKERS, TASKS, STEP, LAST_STEP, STEP_AGE, HELD_OUT].iter().for_each(Gauge::clear);
    LEADS.set(&[], 0.0);
}

fn report(cluster: &Cluster, now: Duration) {
    use JobState::{Failed, Paused, Queued, Running};
    LEADS.set(&[], 1.0);
    let states: Vec<JobState> = cluster.jobs().map(|(id, job)| job_state(cluster, id, job).0).collect();
    let names = [(Queued, "queued"), (Running, "running"), (Paused, "paused"), (Failed, "failed")];
    JOBS.replace(
        names.map(|(state, name)| ([("state", name)], states.iter().filter(|each| **each == state).count() as f64)),
    );
    let roles =
        [(Role::Actor, "actor"), (Role::Learner, "learner"), (Role::Retriever, "retriever"), (Role::Judge, "judge")];
    let count = |role| cluster.workers().values().filter(|worker| worker.role == role).count() as f64;
    WORKERS.replace(roles.map(|(role, name)| ([("worker", name)], count(role))));

    let jobs = || cluster.jobs().filter(|(_, job)| job.is_runnable()).map(|(id, job)| (("job_id", id.as_str()), job));
    let each = |gauge: Gauge, value: &dyn Fn(&Job) -> Option<f64>| {
        gauge.replace(jobs().filter_map(|(id, job)| Some(([id], value(job)?))));
    };
    each(STEP, &|job| Some(job.recipe().step_of(job.version()).unwrap_or(0).into()));
    each(LAST_STEP, &|job| Some(job.recipe().train.steps.into()));
    each(STEP_AGE, &|job| Some(job.lap_time(now).as_secs_f64()));
    each(HELD_OUT, &|job| job.checkpoints.newest_score().filter(|_| job.recipe().evaluates()));
    TASKS.replace(jobs().flat_map(|(id, job)| {
        ["waiting", "leased"]
            .into_iter()
            .zip(job.open_tasks())
            .map(move |(state, count)| ([id, ("state", state)], count as f64))
    }));
}
