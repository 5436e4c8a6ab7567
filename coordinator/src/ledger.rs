//! Joins the state machine to the clock and the journal. Decisions apply at once and are written in groups, and no
//! caller hears of any until it is durable.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tonic::Status;

use crate::journal::{Journal, JournalError, Problem};
use crate::state::{Cluster, Refusal};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Ledger {
    cluster: Mutex<Cluster>,
    clock: Mutex<Clock>,
    unwritten: Notify,
    durable: watch::Sender<Durable>,
    news: watch::Sender<u64>,
}

#[derive(Default)]
struct Durable {
    entries: u64,
    /// Why no more can be written for now.
    trouble: Option<String>,
}

/// It stands still while this process is frozen or turns calls away, so that the workers are not blamed for the silence.
struct Clock {
    now: Duration,
    read_at: Instant,
    longest_step: Duration,
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoJob => Self::not_found(refusal.to_string()),
            Refusal::OtherLearner => Self::aborted(refusal.to_string()),
            Refusal::Ended(_) | Refusal::NotReady => Self::failed_precondition(refusal.to_string()),
        }
    }
}

impl Ledger {
    pub fn new(cluster: Cluster, longest_step: Duration) -> Self {
        let clock = Mutex::new(Clock { now: Duration::ZERO, read_at: Instant::now(), longest_step });
        Self {
            cluster: Mutex::new(cluster),
            clock,
            unwritten: Notify::new(),
            durable: watch::Sender::default(),
            news: watch::Sender::default(),
        }
    }

    fn now(&self) -> Duration {
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        let passed = std::mem::replace(&mut clock.read_at, Instant::now()).elapsed().min(clock.longest_step);
        if self.durable.borrow().trouble.is_none() {
            clock.now += passed;
        }
        clock.now
    }

    /// After a panic the state cannot be trusted, so nothing more is decided or written.
    fn cluster(&self) -> Result<MutexGuard<'_, Cluster>, Status> {
        self.cluster.lock().map_err(|_| Status::unavailable("the coordinator has crashed"))
    }

    /// Decides without waiting for the journal. The result must not leave this process or cause a deletion.
    pub fn peek<T>(&self, decision: impl FnOnce(&mut Cluster, Duration) -> T) -> Result<T, Status> {
        let mut cluster = self.cluster()?;
        let recorded = cluster.recorded();
        let reply = decision(&mut cluster, self.now());
        if cluster.recorded() > recorded {
            self.unwritten.notify_one();
        }
        self.news.send_if_modified(|news| std::mem::replace(news, cluster.news()) != cluster.news());
        Ok(reply)
    }

    /// Returns once all that the reply may rest on is durable.
    pub async fn decide<T>(
        &self,
        decision: impl FnOnce(&mut Cluster, Duration) -> Result<T, Status>,
    ) -> Result<T, Status> {
        if let Some(trouble) = &self.durable.borrow().trouble {
            return Err(Status::unavailable(trouble));
        }
        let (reply, recorded) = self.peek(|cluster, now| (decision(cluster, now), cluster.recorded()))?;
        let mut durable = self.durable.subscribe();
        let waited = durable.wait_for(|durable| durable.entries >= recorded || durable.trouble.is_some()).await;
        waited
            .ok()
            .and_then(|durable| durable.trouble.clone())
            .map_or(reply, |trouble| Err(Status::unavailable(trouble)))
    }

    pub async fn change(&self, change: impl FnOnce(&mut Cluster, Duration)) -> Result<(), Status> {
        self.decide(|cluster, now| {
            change(cluster, now);
            Ok(())
        })
        .await
    }

    pub async fn read<T>(&self, look: impl FnOnce(&Cluster) -> Result<T, Status>) -> Result<T, Status> {
        self.decide(|cluster, _| look(cluster)).await
    }

    /// Tries `decision` whenever there is news, until it comes to something.
    pub async fn wait_for<T>(
        &self,
        mut decision: impl FnMut(&mut Cluster, Duration) -> Result<Option<T>, Status>,
    ) -> Result<T, Status> {
        let mut news = self.news.subscribe();
        loop {
            if let Some(found) = self.decide(&mut decision).await? {
                return Ok(found);
            }
            // The sender lives as long as `self`.
            let _ = news.changed().await;
        }
    }

    /// Turns away every call, those that are waiting too.
    pub fn close(&self, reason: &str) {
        self.durable.send_modify(|durable| durable.trouble = Some(reason.to_owned()));
        self.news.send_modify(|_| {});
    }

    /// Writes what is decided, until the journal fails for good.
    pub async fn keep_writing(&self, journal: &mut impl Journal) -> JournalError {
        loop {
            self.unwritten.notified().await;
            if let Err(error) = self.write(journal).await {
                return error;
            }
        }
    }

    async fn write(&self, journal: &mut impl Journal) -> Result<(), JournalError> {
        let take = |cluster: &mut Cluster, _| {
            let snapshot = journal.wants_snapshot().then(|| serde_json::to_vec(cluster).ok()).flatten();
            (cluster.take_unwritten(), cluster.recorded(), snapshot)
        };
        let Ok((entries, recorded, snapshot)) = self.peek(take) else { return Ok(()) };
        while !entries.is_empty() && !self.passed(journal.append(&entries).await).await? {}
        self.durable.send_replace(Durable { entries: recorded, trouble: None });
        if let Some(snapshot) = snapshot {
            match journal.save_snapshot(&snapshot).await {
                Err(error @ JournalError { problem: Problem::Unavailable(_), .. }) => {
                    tracing::warn!("a snapshot is put off: {error}")
                }
                saved => saved?,
            }
        }
        Ok(())
    }

    /// Whether a write succeeded. If not, it is time to try again.
    async fn passed(&self, written: Result<(), JournalError>) -> Result<bool, JournalError> {
        let Err(error @ JournalError { problem: Problem::Unavailable(_), .. }) = written else {
            return written.map(|()| true);
        };
        if self.durable.borrow().trouble.is_none() {
            tracing::warn!("the journal cannot be written, so every job waits: {error}");
        }
        self.close(&format!("the journal cannot be written: {error}"));
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(false)
    }
}
