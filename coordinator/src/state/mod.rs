//! The cluster as a pure state machine. Each method takes a request and the time, and records events. The same events
//! rebuild the state when the journal is replayed. Workers and leases are not journalled: they report in again.

mod event;
mod job;
mod order;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use forage_core::job::JobSpec;
use forage_core::task::{Artifact, Task};
use serde::{Deserialize, Serialize};

pub use self::event::{Dataset, Entry, Event, Gathered, Hold, Record, Report, Round, Row, TaskId};
pub use self::job::{Batch, Commit, Job, Outcome, Pick, mean_reward};
pub use self::order::Order;
pub use self::workers::{Assignment, Heartbeat, Role, Worker};

#[derive(Clone, Default)]
pub struct Timing {
    /// How long a worker or a lease may go without a heartbeat.
    pub silence: Duration,
    /// How long a new leader only confirms the workers' own assignments, so that no job changes hands needlessly.
    pub grace: Duration,
    /// Differs between leaders, so that an earlier one's leases are never taken for this one's.
    pub term: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Cluster {
    jobs: BTreeMap<String, Job>,
    turns: u64,
    #[serde(skip)]
    live: Live,
}

#[derive(Default)]
struct Live {
    timing: Timing,
    workers: BTreeMap<String, Worker>,
    leases: u64,
    unwritten: Vec<Entry>,
    recorded: u64,
    news: u64,
    expired_leases: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such job")]
    NoJob,
    #[error("the job is {0}")]
    Ended(&'static str),
    #[error("the job has another learner")]
    OtherLearner,
    #[error("that version's batch is not ready")]
    NotReady,
}

/// A lease's id starts with its job's.
pub fn job_of_lease(lease_id: &str) -> &str {
    lease_id.split('/').next().unwrap_or_default()
}

impl Cluster {
    /// The state after a snapshot, if there is one, and the entries since. Its clock starts at 0.
    pub fn restore(
        snapshot: Option<&[u8]>,
        entries: impl IntoIterator<Item = Entry>,
        timing: Timing,
    ) -> serde_json::Result<Self> {
        let mut cluster: Self = snapshot.map(serde_json::from_slice).transpose()?.unwrap_or_default();
        entries.into_iter().for_each(|entry| cluster.apply(entry));
        cluster.jobs.values_mut().for_each(Job::start_afresh);
        cluster.live = Live { timing, ..Live::default() };
        Ok(cluster)
    }

    fn apply(&mut self, Entry { job: id, event }: Entry) {
        self.turns += u64::from(matches!(event, Event::Submitted { .. } | Event::Resumed {}));
        match (event, self.jobs.get_mut(&id)) {
            (Event::Submitted { record, spec }, _) => drop(self.jobs.insert(id, Job::new(record, spec, self.turns))),
            (Event::Purged {}, _) => drop(self.jobs.remove(&id)),
            (event, Some(job)) => {
                job.turn = if event == (Event::Resumed {}) { self.turns } else { job.turn };
                job.apply(event);
            }
            (_, None) => {}
        }
    }

    /// Applies the events and whatever follows from them, and queues them all for the journal.
    fn record(&mut self, id: &str, events: impl IntoIterator<Item = Event>, now: Duration) {
        let (mut events, mut is_news) = (Vec::from_iter(events).into_iter(), false);
        while let Some(event) = events.next().or_else(|| self.jobs.get_mut(id)?.advance(now)) {
            // Hundreds of calls may be waiting, and one more group rarely matters to any of them.
            let matters = |job: &Job| job.batch(job.version() + 1).is_some();
            let is_routine = matches!(event, Event::Gathered { .. } | Event::Answered { .. } | Event::Archived { .. });
            let entry = Entry { job: id.to_owned(), event };
            self.live.unwritten.push(entry.clone());
            self.live.recorded += 1;
            self.apply(entry);
            is_news |= !is_routine || self.jobs.get(id).is_some_and(matters);
        }
        if is_news {
            self.live.news += 1;
            self.assign(now);
        }
    }

    /// The entries that the journal has yet to get. No reply may leave before those recorded so far are durable.
    pub fn take_unwritten(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.live.unwritten)
    }

    /// How many entries this leader has recorded.
    pub fn recorded(&self) -> u64 {
        self.live.recorded
    }

    /// Changes whenever a waiting call may have something new to find.
    pub fn news(&self) -> u64 {
        self.live.news
    }

    /// Under this leader.
    pub fn expired_leases(&self) -> u64 {
        self.live.expired_leases
    }

    /// Deleted ones too.
    pub fn all_jobs(&self) -> &BTreeMap<String, Job> {
        &self.jobs
    }

    pub fn jobs(&self) -> impl Iterator<Item = (&String, &Job)> {
        self.jobs.iter().filter(|(_, job)| job.hold != Some(Hold::Deleted))
    }

    pub fn job(&self, id: &str) -> Result<&Job, Refusal> {
        self.jobs.get(id).filter(|job| job.hold != Some(Hold::Deleted)).ok_or(Refusal::NoJob)
    }

    /// What happens as time passes: silent workers and overdue leases are given up on.
    pub fn tick(&mut self, now: Duration) {
        let silent_since = now.saturating_sub(self.live.timing.silence);
        self.drop_silent_workers(silent_since, now);
        let runnable = self.jobs.iter().filter(|(_, job)| job.is_runnable());
        for (id, expired) in
            runnable.map(|(id, job)| (id.clone(), job.expired_leases(now, silent_since))).collect::<Vec<_>>()
        {
            for lease in expired {
                let event = self.jobs.get_mut(&id).and_then(|job| job.expire(&lease, now));
                self.record(&id, event, now);
                self.live.expired_leases += 1;
                self.live.news += 1;
            }
            self.record(&id, None, now);
        }
        self.assign(now);
    }

    /// A job that exists already is left as it is.
    pub fn submit(&mut self, id: &str, record: Record, spec: JobSpec, now: Duration) {
        if !self.jobs.contains_key(id) {
            self.record(id, [Event::Submitted { record: record.into(), spec: spec.into() }], now);
        }
    }

    /// Has the files of a submission that failed deleted, as those of a deleted job are.
    pub fn abandon(&mut self, id: &str, record: Record, now: Duration) {
        if !self.jobs.contains_key(id) {
            self.record(
                id,
                [Event::Submitted { record: record.into(), spec: Arc::default() }, Event::Held { hold: Hold::Deleted }],
                now,
            );
        }
    }

    pub fn amend(&mut self, id: &str, spec: Arc<JobSpec>, now: Duration) -> Result<(), Refusal> {
        let changed = self.job(id)?.spec != spec;
        self.record(id, changed.then_some(Event::Amended { spec }), now);
        Ok(())
    }

    /// Pauses, fails, cancels or deletes a job.
    pub fn hold(&mut self, id: &str, hold: Hold, now: Duration) -> Result<(), Refusal> {
        let job = self.job(id)?;
        match (&job.hold, &hold) {
            (_, Hold::Deleted) => {}
            (Some(held), _) if std::mem::discriminant(held) == std::mem::discriminant(&hold) => return Ok(()),
            (Some(Hold::Cancelled), _) => return Err(Refusal::Ended("cancelled")),
            (None, _) if job.is_finished() => return Err(Refusal::Ended("finished")),
            _ => {}
        }
        self.record(id, [Event::Held { hold }], now);
        Ok(())
    }

    pub fn resume(&mut self, id: &str, now: Duration) -> Result<(), Refusal> {
        let is_held = match self.job(id)?.hold {
            Some(Hold::Cancelled) => return Err(Refusal::Ended("cancelled")),
            ref hold => hold.is_some(),
        };
        self.record(id, is_held.then_some(Event::Resumed {}), now);
        Ok(())
    }

    pub fn lease(&mut self, id: &str, worker: &str, now: Duration) -> Option<(String, Task<Pick>)> {
        let lease_id = format!("{id}/{}.{}", self.live.timing.term, self.live.leases);
        let task = self.jobs.get_mut(id)?.lease(&lease_id, worker, now)?;
        self.live.leases += 1;
        Some((lease_id, task))
    }

    pub fn renew(&mut self, lease_id: &str, now: Duration) {
        self.jobs.get_mut(job_of_lease(lease_id)).into_iter().for_each(|job| job.renew(lease_id, now));
    }

    pub fn has_lease(&self, lease_id: &str) -> bool {
        self.jobs.get(job_of_lease(lease_id)).is_some_and(|job| job.has_lease(lease_id))
    }

    pub fn finish(&mut self, lease_id: &str, outcome: Outcome, now: Duration) {
        let id = job_of_lease(lease_id);
        let Some(job) = self.jobs.get_mut(id) else { return };
        // The task may be free again, or its worker may have been kept from others.
        self.live.news += u64::from(job.has_lost_tasks() || matches!(outcome, Outcome::Unplayed));
        let events = job.finish(lease_id, outcome);
        self.record(id, events, now);
    }

    /// A job that is paused or has lost its learner still accepts that learner's last update and checkpoint.
    pub fn commit(&mut self, id: &str, worker: &str, commit: Commit, now: Duration) -> Result<(), Refusal> {
        if self.job(id)?.hold == Some(Hold::Cancelled) {
            return Err(Refusal::Ended("cancelled"));
        }
        if self.workers_on(id, Role::Learner).any(|learner| learner != worker) {
            return Err(Refusal::OtherLearner);
        }
        let event = self.jobs.get_mut(id).and_then(|job| job.commit(commit, now)).ok_or(Refusal::NotReady)?;
        self.record(id, [event], now);
        Ok(())
    }

    pub fn archived(&mut self, id: &str, reports: usize, now: Duration) {
        let is_more = self.job(id).is_ok_and(|job| (job.archived + 1..=job.report_count()).contains(&reports));
        self.record(id, is_more.then_some(Event::Archived { reports }), now);
    }

    pub fn purged(&mut self, id: &str, now: Duration) {
        let is_deleted = self.jobs.get(id).is_some_and(|job| job.hold == Some(Hold::Deleted));
        self.record(id, is_deleted.then_some(Event::Purged {}), now);
    }

    /// The weights and checkpoints that can be deleted, by job.
    pub fn take_garbage(&mut self) -> Vec<(String, Artifact)> {
        let of_job = |(id, job): (&String, &mut Job)| {
            job.take_garbage().into_iter().map(|each| (id.clone(), each)).collect::<Vec<_>>()
        };
        self.jobs.iter_mut().flat_map(of_job).collect()
    }
}
