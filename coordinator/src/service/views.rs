//! Jobs and workers as the wire has them.

use forage_proto::v1::{self, JobState, WorkerRole};
use forage_service::auth::Caller;
use forage_service::wire::Wire;
use tonic::Status;

use crate::state::{Assignment, Cluster, Hold, Job, Role};

const ROLES: [(Role, WorkerRole); 4] = [
    (Role::Actor, WorkerRole::Actor),
    (Role::Learner, WorkerRole::Learner),
    (Role::Retriever, WorkerRole::Retriever),
    (Role::Judge, WorkerRole::Judge),
];

pub fn role_from_wire(role: WorkerRole) -> Result<Role, Status> {
    ROLES
        .iter()
        .find(|(_, wire)| *wire == role)
        .map(|(own, _)| *own)
        .ok_or_else(|| Status::invalid_argument("role is missing"))
}

pub fn assignment_from_wire(v1::Assignment { job_id, turn }: v1::Assignment) -> Assignment {
    Assignment { job: job_id, turn }
}

pub fn assignment_to_wire(Assignment { job, turn }: Assignment) -> v1::Assignment {
    v1::Assignment { job_id: job, turn }
}

pub fn state(cluster: &Cluster, id: &str, job: &Job) -> (JobState, Option<String>) {
    match &job.hold {
        Some(Hold::Failed(reason)) => (JobState::Failed, Some(reason.clone())),
        Some(Hold::Cancelled | Hold::Deleted) => (JobState::Cancelled, None),
        _ if job.is_finished() => (JobState::Finished, None),
        Some(Hold::Paused) => (JobState::Paused, None),
        None if cluster.workers_on(id, Role::Actor).next().is_some() => (JobState::Running, cluster.lack(id, job)),
        None => (JobState::Queued, cluster.lack(id, job)),
    }
}

pub fn job(cluster: &Cluster, id: &str, job: &Job) -> v1::Job {
    let ((state, reason), recipe) = (state(cluster, id, job), job.recipe());
    v1::Job {
        id: id.to_owned(),
        name: job.record.name.clone(),
        owner: job.record.owner.clone(),
        state: state.into(),
        reason: reason.unwrap_or_default(),
        model: recipe.model.name.clone(),
        submitted_at: job.record.submitted_at,
        version: job.version(),
        final_version: recipe.final_version(),
        warm_start_steps: recipe.warm_start.steps,
        report_count: job.report_count() as u32,
        policy: job.latest.clone().filter(|weights| weights.version > 0).to_wire(),
        checkpoints: job.checkpoints.newest_first().map(|checkpoint| checkpoint.weights.clone().to_wire()).collect(),
        best: job.checkpoints.best().map(|checkpoint| checkpoint.weights.clone().to_wire()),
    }
}

pub fn cluster(cluster: &Cluster, leader: &str, caller: &Caller) -> v1::GetClusterResponse {
    let workers = cluster.workers().iter().map(|(id, worker)| {
        let job =
            worker.assignment.as_ref().and_then(|assigned| Some((&assigned.job, cluster.job(&assigned.job).ok()?)));
        v1::Worker {
            id: id.clone(),
            role: ROLES.iter().find(|(own, _)| *own == worker.role).map_or(0, |(_, wire)| *wire as i32),
            busy: job.is_some(),
            job_id: job
                .filter(|(_, job)| caller.may_see(&job.record.owner))
                .map(|(id, _)| id.clone())
                .unwrap_or_default(),
            leases: job.map_or(0, |(_, job)| job.leases_of(id) as u32),
            draining: worker.draining,
        }
    });
    let count = |wanted| cluster.jobs().filter(|(id, job)| state(cluster, id, job).0 == wanted).count() as u32;
    v1::GetClusterResponse {
        leader: leader.to_owned(),
        workers: workers.collect(),
        running_jobs: count(JobState::Running),
        queued_jobs: count(JobState::Queued),
    }
}
