//! Decides which job each learner and each actor works on.

use std::collections::BTreeMap;

use super::worker::{Assignment, Role, Worker};

type Workers = BTreeMap<String, Worker>;

/// A job that can run. A queue lists such jobs in the order of their turns.
pub(super) struct QueuedJob {
    /// What a worker on this job is assigned.
    pub assignment: Assignment,
    pub needs_learner: bool,
}

/// Frees each worker whose job has left the queue, has been resumed with a new turn, or no longer needs the worker.
pub(super) fn end_stale_assignments(workers: &mut Workers, queue: &[QueuedJob]) {
    for worker in workers.values_mut() {
        let job = queue.iter().find(|job| worker.assignment.as_ref() == Some(&job.assignment));
        let is_needed = job.is_some_and(|job| job.needs_learner || worker.role == Role::Actor);
        if !is_needed {
            worker.assignment = None;
        }
    }
}

/// Gives free learners to the oldest jobs that lack one. The jobs that do not wait for a learner share the actors.
pub(super) fn assign_workers(workers: &mut Workers, queue: &[QueuedJob]) {
    let mut ready_jobs = Vec::new();
    for job in queue {
        if job.needs_learner && !has_learner(workers, &job.assignment) {
            let Some(learner) = free_learner(workers) else { continue };
            learner.assignment = Some(job.assignment.clone());
        }
        ready_jobs.push(&job.assignment);
    }
    share_actors(workers, &ready_jobs);
}

fn has_learner(workers: &Workers, job: &Assignment) -> bool {
    workers.values().any(|worker| worker.role == Role::Learner && worker.assignment.as_ref() == Some(job))
}

fn free_learner(workers: &mut Workers) -> Option<&mut Worker> {
    workers.values_mut().find(|worker| worker.role == Role::Learner && worker.assignment.is_none() && !worker.draining)
}

/// Spreads the actors evenly over the jobs, and moves as few of them as it can.
fn share_actors(workers: &mut Workers, jobs: &[&Assignment]) {
    if jobs.is_empty() {
        // The actors keep the jobs that they have, because a job's learner is usually back soon.
        return;
    }
    let actors: Vec<&mut Worker> =
        workers.values_mut().filter(|worker| worker.role == Role::Actor && !worker.draining).collect();
    let mut vacancies = even_shares(actors.len(), jobs.len());

    let mut actors_to_move = Vec::new();
    for actor in actors {
        let current_job = jobs.iter().position(|&job| actor.assignment.as_ref() == Some(job));
        match current_job {
            Some(index) if vacancies[index] > 0 => vacancies[index] -= 1,
            _ => actors_to_move.push(actor),
        }
    }
    for actor in actors_to_move {
        if let Some(index) = vacancies.iter().position(|&count| count > 0) {
            vacancies[index] -= 1;
            actor.assignment = Some(jobs[index].clone());
        }
    }
}

/// How many actors each job gets. The oldest jobs get the remainder.
fn even_shares(actors: usize, jobs: usize) -> Vec<usize> {
    let mut shares = vec![actors / jobs; jobs];
    for share in &mut shares[..actors % jobs] {
        *share += 1;
    }
    shares
}
