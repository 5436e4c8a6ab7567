//! Which worker serves which job, and why a job is waiting.

use std::collections::BTreeMap;
use std::time::Duration;

use forage_core::reward::RewardKind;

use super::{Cluster, Hold, Job};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Actor,
    Learner,
    Retriever,
    Judge,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    pub job: String,
    pub turn: u64,
}

pub struct Worker {
    pub role: Role,
    pub assignment: Option<Assignment>,
    pub draining: bool,
    heard: Duration,
}

#[derive(Clone)]
pub struct Heartbeat {
    pub worker: String,
    pub role: Role,
    pub assignment: Option<Assignment>,
    /// An actor's leases, or the jobs that a retriever or a judge holds models for.
    pub held: Vec<String>,
    pub draining: bool,
}

impl Cluster {
    pub fn workers(&self) -> &BTreeMap<String, Worker> {
        &self.live.workers
    }

    pub fn workers_on(&self, job: &str, role: Role) -> impl Iterator<Item = &String> {
        let is_on =
            move |worker: &Worker| worker.role == role && worker.assignment.as_ref().is_some_and(|own| own.job == job);
        self.live.workers.iter().filter(move |(_, worker)| is_on(worker)).map(|(id, _)| id)
    }

    /// Returns whether the worker is new to this leader.
    pub fn hear(&mut self, heartbeat: &Heartbeat, now: Duration) -> bool {
        let Heartbeat { worker: id, role, assignment, held, draining } = heartbeat;
        held.iter().for_each(|lease| self.renew(lease, now));
        if let Some(known) = self.live.workers.get_mut(id) {
            (known.heard, known.draining) = (now, *draining);
            return false;
        }
        let is_free =
            |claim: &Assignment| *role != Role::Learner || self.workers_on(&claim.job, Role::Learner).next().is_none();
        let worker =
            Worker { role: *role, assignment: assignment.clone().filter(is_free), draining: *draining, heard: now };
        self.live.workers.insert(id.clone(), worker);
        self.live.news += 1;
        self.assign(now);
        true
    }

    /// The worker's assignment, and which of the things that it holds are over.
    pub fn orders(&self, Heartbeat { worker, role, held, .. }: &Heartbeat) -> (Option<Assignment>, Vec<String>) {
        let is_over = |id: &&String| {
            if *role == Role::Actor { !self.has_lease(id) } else { !self.jobs.get(*id).is_some_and(Job::is_runnable) }
        };
        (
            self.live.workers.get(worker).and_then(|known| known.assignment.clone()),
            held.iter().filter(is_over).cloned().collect(),
        )
    }

    pub fn leave(&mut self, worker: &str, now: Duration) {
        self.live.workers.remove(worker);
        self.jobs.values_mut().for_each(|job| job.release(worker));
        self.live.news += 1;
        self.assign(now);
    }

    /// Only a worker that still has the job can fail it.
    pub fn fail(&mut self, worker: &str, assignment: &Assignment, reason: String, now: Duration) {
        if self.live.workers.get(worker).is_some_and(|known| known.assignment.as_ref() == Some(assignment)) {
            let _ = self.hold(&assignment.job, Hold::Failed(reason), now);
        }
    }

    pub(super) fn drop_silent_workers(&mut self, silent_since: Duration, now: Duration) {
        for (_, worker) in self.live.workers.extract_if(.., |_, worker| worker.heard < silent_since).collect::<Vec<_>>()
        {
            self.live.news += 1;
            let Some(Assignment { job: id, .. }) = worker.assignment else { continue };
            let blame = |job: &mut Job| {
                if worker.role == Role::Learner { job.lose_learner() } else { job.lose_actor(silent_since, now) }
            };
            let event = self.jobs.get_mut(&id).and_then(blame);
            self.record(&id, event, now);
        }
    }

    /// The jobs that can run, first come first, each with whether it needs a learner.
    fn queue(&self) -> Vec<(Assignment, bool)> {
        let runnable = self.jobs.iter().filter(|(_, job)| job.is_runnable());
        let mut queue: Vec<_> =
            runnable.map(|(id, job)| (Assignment { job: id.clone(), turn: job.turn }, job.needs_learner())).collect();
        queue.sort_by_key(|(job, _)| job.turn);
        queue
    }

    /// Free learners take the oldest jobs that lack one. The jobs that lack none then share the actors evenly.
    pub(super) fn assign(&mut self, now: Duration) {
        let (queue, workers) = (self.queue(), &mut self.live.workers);
        let before: Vec<_> = workers.values().map(|worker| worker.assignment.clone()).collect();
        for Worker { role, assignment, .. } in workers.values_mut() {
            assignment.take_if(|own| {
                !queue.iter().any(|(job, needs_learner)| job == own && (*needs_learner || *role == Role::Actor))
            });
        }
        if now >= self.live.timing.grace {
            let mut learners: Vec<_> = workers.values_mut().filter(|worker| worker.role == Role::Learner).collect();
            let ready: Vec<_> = queue
                .iter()
                .filter(|(job, needs_learner)| !needs_learner || find_learner(job, &mut learners))
                .map(|(job, _)| job)
                .collect();
            share(
                &ready,
                workers.values_mut().filter(|worker| worker.role == Role::Actor && !worker.draining).collect(),
            );
        }
        self.live.news += u64::from(!workers.values().map(|worker| &worker.assignment).eq(&before));
    }

    /// What a job that can run lacks, if anything.
    pub fn lack(&self, id: &str, job: &Job) -> Option<String> {
        let is_absent = |role| !self.live.workers.values().any(|worker| worker.role == role && !worker.draining);
        let lacks = |role| self.workers_on(id, role).next().is_none();
        let (role, name) = match () {
            () if job.needs_learner() && lacks(Role::Learner) => (Role::Learner, "learner"),
            () if lacks(Role::Actor) => (Role::Actor, "actor"),
            () if is_absent(Role::Retriever) && job.recipe().searches() => (Role::Retriever, "retriever"),
            () if is_absent(Role::Judge) && job.recipe().uses(RewardKind::Rubric) => (Role::Judge, "judge"),
            () => return None,
        };
        let ahead = self.jobs.values().filter(|other| other.is_runnable() && other.turn < job.turn).count();
        Some(if is_absent(role) {
            format!("no {name} is running")
        } else {
            format!("no {name} is free (jobs ahead of it: {ahead})")
        })
    }
}

fn find_learner(job: &Assignment, learners: &mut [&mut Worker]) -> bool {
    if learners.iter().any(|learner| learner.assignment.as_ref() == Some(job)) {
        return true;
    }
    let free = learners.iter_mut().find(|learner| learner.assignment.is_none() && !learner.draining);
    free.map(|learner| learner.assignment = Some(job.clone())).is_some()
}

/// Moves as few actors as it can. With no job ready they stay, since a job's learner is usually back soon.
fn share(jobs: &[&Assignment], actors: Vec<&mut Worker>) {
    let count = actors.len();
    let mut room: Vec<usize> =
        (0..jobs.len()).map(|place| count / jobs.len() + usize::from(place < count % jobs.len())).collect();
    let mut take = |place: Option<usize>| {
        let place = place.or_else(|| room.iter().position(|&left| left > 0))?;
        room[place] = room[place].checked_sub(1)?;
        Some(jobs[place].clone())
    };
    let own_place = |actor: &Worker| jobs.iter().position(|job| actor.assignment.as_ref() == Some(job));
    let moving: Vec<_> =
        actors.into_iter().filter(|actor| own_place(actor).and_then(|place| take(Some(place))).is_none()).collect();
    for actor in moving {
        actor.assignment = take(None).or(actor.assignment.take());
    }
}
