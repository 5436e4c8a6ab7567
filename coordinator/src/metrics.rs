//! The Prometheus metrics that the leader reports about the cluster. Only jobs that can run have series of their own.

use std::convert::Infallible;
use std::time::Duration;

use forage_proto::v1::JobState;
use forage_telemetry::metrics::{Counter, Gauge};

use crate::durable::DurableState;
use crate::service::job_state;
use crate::state::{Cluster, Job, Role};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) const LEADS: Gauge = Gauge("leader", "1 on the coordinator that leads, and 0 on a standby");
const EXPIRED_LEASES: Counter = Counter("expired_leases", "Tasks taken back from an actor that was silent or overdue");
const JOBS: Gauge = Gauge("jobs", "Jobs, by state");
const WORKERS: Gauge = Gauge("workers", "Workers that the leader hears from");
const TASKS: Gauge = Gauge("job_tasks", "A job's tasks that wait for an actor, and those that one has");
const STEP: Gauge = Gauge("job_step", "The steps that a job has made");
const LAST_STEP: Gauge = Gauge("job_last_step", "The steps that a job is to make");
const STEP_AGE: Gauge = Gauge("job_step_age_seconds", "How long a job has been on its current step or evaluation");
const HELD_OUT: Gauge = Gauge("job_held_out_reward", "The reward of a job's latest evaluation after an update");

/// Keeps the metrics up to date. The leader runs this for as long as it leads.
pub(crate) async fn keep_reporting(state: &DurableState) -> Infallible {
    // The cluster counts expired leases from the start of this term, but the counter must span all terms.
    let mut reported_expired_leases = 0;
    loop {
        // This fails only when the term is ending, and then there is nothing to report.
        let _ = state.peek(|cluster, now| {
            LEADS.set(&[], 1.0);
            report_job_counts(cluster);
            report_worker_counts(cluster);
            report_job_progress(cluster, now);
            report_open_tasks(cluster);
            EXPIRED_LEASES.add(&[], (cluster.expired_leases() - reported_expired_leases) as f64);
            reported_expired_leases = cluster.expired_leases();
        });
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

/// Removes the gauges that only a leader can know, so that they do not contradict the next leader's.
pub(crate) fn step_down() {
    for gauge in [JOBS, WORKERS, TASKS, STEP, LAST_STEP, STEP_AGE, HELD_OUT] {
        gauge.clear();
    }
    LEADS.set(&[], 0.0);
}

fn report_job_counts(cluster: &Cluster) {
    let states: Vec<JobState> = cluster.jobs().map(|(id, job)| job_state(cluster, id, job).0).collect();
    for (state, name) in [
        (JobState::Queued, "queued"),
        (JobState::Running, "running"),
        (JobState::Paused, "paused"),
        (JobState::Failed, "failed"),
    ] {
        let count = states.iter().filter(|each| **each == state).count();
        JOBS.set(&[("state", name)], count as f64);
    }
}

fn report_worker_counts(cluster: &Cluster) {
    for (role, name) in
        [(Role::Actor, "actor"), (Role::Learner, "learner"), (Role::Retriever, "retriever"), (Role::Judge, "judge")]
    {
        let count = cluster.workers().values().filter(|worker| worker.role == role).count();
        WORKERS.set(&[("worker", name)], count as f64);
    }
}

fn report_job_progress(cluster: &Cluster, now: Duration) {
    set_for_each_job(cluster, &STEP, |job| Some(job.recipe().step_of(job.version()).unwrap_or(0).into()));
    set_for_each_job(cluster, &LAST_STEP, |job| Some(job.recipe().train.steps.into()));
    set_for_each_job(cluster, &STEP_AGE, |job| Some(job.lap_time(now).as_secs_f64()));
    set_for_each_job(cluster, &HELD_OUT, held_out_reward);
}

fn held_out_reward(job: &Job) -> Option<f64> {
    if job.recipe().evaluates() { job.checkpoints.newest_score() } else { None }
}

/// Gives `gauge` one series for each runnable job that has a value, and removes the series of all other jobs.
fn set_for_each_job(cluster: &Cluster, gauge: &Gauge, value_of: impl Fn(&Job) -> Option<f64>) {
    let mut series = Vec::new();
    for (id, job) in runnable_jobs(cluster) {
        if let Some(value) = value_of(job) {
            series.push(([("job_id", id.as_str())], value));
        }
    }
    gauge.replace(series);
}

fn report_open_tasks(cluster: &Cluster) {
    let mut series = Vec::new();
    for (id, job) in runnable_jobs(cluster) {
        let [waiting, leased] = job.open_tasks();
        series.push(([("job_id", id.as_str()), ("state", "waiting")], waiting as f64));
        series.push(([("job_id", id.as_str()), ("state", "leased")], leased as f64));
    }
    TASKS.replace(series);
}

fn runnable_jobs(cluster: &Cluster) -> impl Iterator<Item = (&String, &Job)> {
    cluster.jobs().filter(|(_, job)| job.is_runnable())
}
