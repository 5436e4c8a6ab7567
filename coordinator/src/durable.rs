//! Joins the state machine to the clock and the journal.
//!
//! A decision changes the state in memory at once. A background task writes the resulting entries to the journal, many
//! at a time (a group commit). The caller gets its reply only when they are durable, so a crash never takes back
//! anything that a worker or a researcher has been told.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tonic::Status;

use crate::clock::Clock;
use crate::journal::{Journal, JournalError};
use crate::state::{Cluster, Entry};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The cluster's state behind a lock, and how much of it has reached the journal.
pub(crate) struct DurableState {
    cluster: Mutex<Cluster>,
    clock: Mutex<Clock>,
    /// Wakes the task that writes to the journal.
    has_unwritten: Notify,
    progress: watch::Sender<WriteProgress>,
    /// The latest value of `Cluster::news`. A change wakes the calls in `wait_for`.
    news: watch::Sender<u64>,
}

#[derive(Default)]
struct WriteProgress {
    /// How many of the entries that this leader has recorded are durable.
    durable_entries: u64,
    /// The reason, while nothing can be written and calls are refused.
    outage: Option<String>,
}

/// What goes to the journal in one write.
struct PendingWrite {
    entries: Vec<Entry>,
    /// How many entries this leader has recorded, up to and including these.
    recorded: u64,
    /// The state after these entries, if the journal wants a snapshot.
    snapshot: Option<Vec<u8>>,
}

// Reading and changing the state.
impl DurableState {
    pub fn new(cluster: Cluster, longest_clock_step: Duration) -> Self {
        Self {
            cluster: Mutex::new(cluster),
            clock: Mutex::new(Clock::new(longest_clock_step)),
            has_unwritten: Notify::new(),
            progress: watch::Sender::default(),
            news: watch::Sender::default(),
        }
    }

    /// Runs `decision` on the state and the time. Returns its result once every entry so far is durable.
    pub async fn decide<T>(
        &self,
        decision: impl FnOnce(&mut Cluster, Duration) -> Result<T, Status>,
    ) -> Result<T, Status> {
        if let Some(outage) = &self.progress.borrow().outage {
            return Err(Status::unavailable(outage));
        }
        let (reply, recorded) = self.change_without_waiting(|cluster, now| {
            let reply = decision(cluster, now);
            (reply, cluster.recorded())
        })?;
        self.wait_until_durable(recorded).await?;
        reply
    }

    /// Makes a change that has no result and cannot fail, and returns once it is durable.
    pub async fn change(&self, change: impl FnOnce(&mut Cluster, Duration)) -> Result<(), Status> {
        self.decide(|cluster, now| {
            change(cluster, now);
            Ok(())
        })
        .await
    }

    /// Reads from the state, and returns the result once that state is durable.
    pub async fn read<T>(&self, look: impl FnOnce(&Cluster) -> Result<T, Status>) -> Result<T, Status> {
        self.decide(|cluster, _| look(cluster)).await
    }

    /// Long polling: runs `decision` now and again whenever the state has news, until it returns `Some` or fails.
    pub async fn wait_for<T>(
        &self,
        mut decision: impl FnMut(&mut Cluster, Duration) -> Result<Option<T>, Status>,
    ) -> Result<T, Status> {
        let mut news = self.news.subscribe();
        loop {
            if let Some(found) = self.decide(&mut decision).await? {
                return Ok(found);
            }
            // This cannot fail, because the sender lives as long as `self`.
            let _ = news.changed().await;
        }
    }

    /// Changes the state and returns at once. A crash may still take the result back, so it must not be sent to a
    /// caller or cause a deletion.
    pub fn change_without_waiting<T>(&self, change: impl FnOnce(&mut Cluster, Duration) -> T) -> Result<T, Status> {
        let mut cluster = self.lock_cluster()?;
        let recorded_before = cluster.recorded();
        let result = change(&mut cluster, self.now());

        if cluster.recorded() > recorded_before {
            self.has_unwritten.notify_one();
        }
        let has_news = *self.news.borrow() != cluster.news();
        if has_news {
            self.news.send_replace(cluster.news());
        }
        Ok(result)
    }

    /// Reads from the state and returns at once. A crash may still take the result back, so it must not be sent to a
    /// caller or cause a deletion.
    pub fn peek<T>(&self, look: impl FnOnce(&Cluster, Duration) -> T) -> Result<T, Status> {
        self.change_without_waiting(|cluster, now| look(cluster, now))
    }

    /// Makes calls fail with `UNAVAILABLE`, including those that are waiting, until a write succeeds again.
    pub fn refuse_calls(&self, reason: &str) {
        self.progress.send_modify(|progress| progress.outage = Some(reason.to_owned()));
        // This wakes the calls in `wait_for`, which then see the outage.
        self.news.send_modify(|_| {});
    }

    async fn wait_until_durable(&self, entries: u64) -> Result<(), Status> {
        let mut receiver = self.progress.subscribe();
        let waited = receiver.wait_for(|progress| progress.durable_entries >= entries || progress.outage.is_some());
        if let Ok(progress) = waited.await
            && let Some(outage) = &progress.outage
        {
            return Err(Status::unavailable(outage));
        }
        Ok(())
    }

    /// A panic poisons the lock. The state cannot be trusted after that, so nothing more is decided or written.
    fn lock_cluster(&self) -> Result<MutexGuard<'_, Cluster>, Status> {
        self.cluster.lock().map_err(|_| Status::unavailable("the coordinator has crashed"))
    }

    fn is_refusing_calls(&self) -> bool {
        self.progress.borrow().outage.is_some()
    }

    fn now(&self) -> Duration {
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_refusing_calls() { clock.stand_still() } else { clock.advance() }
    }
}

// Writing to the journal.
impl DurableState {
    /// Writes the entries as they are recorded. It returns only when the journal has failed for good.
    pub async fn keep_writing(&self, journal: &mut impl Journal) -> JournalError {
        loop {
            self.has_unwritten.notified().await;
            if let Err(error) = self.write_pending(journal).await {
                return error;
            }
        }
    }

    async fn write_pending(&self, journal: &mut impl Journal) -> Result<(), JournalError> {
        let taken = self.change_without_waiting(|cluster, _| {
            let snapshot = if journal.wants_snapshot() { serde_json::to_vec(cluster).ok() } else { None };
            PendingWrite { entries: cluster.take_unwritten(), recorded: cluster.recorded(), snapshot }
        });
        // If the state machine has panicked, the leader's next tick reports that.
        let Ok(pending) = taken else { return Ok(()) };

        if !pending.entries.is_empty() {
            self.append_with_retries(journal, &pending.entries).await?;
        }
        self.progress.send_replace(WriteProgress { durable_entries: pending.recorded, outage: None });

        if let Some(snapshot) = pending.snapshot {
            match journal.save_snapshot(&snapshot).await {
                Ok(()) => {}
                Err(error) if error.is_outage() => tracing::warn!("a snapshot is put off: {error}"),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Waits out an outage of the journal, and refuses calls in the meantime.
    async fn append_with_retries(&self, journal: &mut impl Journal, entries: &[Entry]) -> Result<(), JournalError> {
        while let Err(error) = journal.append(entries).await {
            if !error.is_outage() {
                return Err(error);
            }
            if !self.is_refusing_calls() {
                tracing::warn!("the journal cannot be written, so every job waits: {error}");
            }
            self.refuse_calls(&format!("the journal cannot be written: {error}"));
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}
