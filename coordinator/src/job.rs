//! Joins the state machine to the clock, the journal and the store.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use forage_core::recipe::Recipe;
use tokio::sync::watch;
use tonic::Status;

use crate::journal::{Identity, Journal, JournalError};
use crate::state::{Event, State};
use crate::store::Store;
use crate::{CoordinatorError, Examples};

const TICK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Job {
    ledger: Arc<Mutex<Ledger>>,
    changed: watch::Sender<()>,
    pub(crate) store: Store,
    pub(crate) examples: Arc<Examples>,
}

struct Ledger {
    state: State,
    journal: Journal,
    /// Set by the first request, so that loading the workers is not counted in the first step.
    started: Option<Instant>,
}

impl Ledger {
    /// Journals `events` before applying them, and then whatever follows from them.
    fn record(&mut self, mut events: Vec<Event>, now: Duration) -> Result<(), JournalError> {
        loop {
            if !events.is_empty() {
                self.journal.append(&events)?;
            }
            events.into_iter().for_each(|event| self.state.apply(event));
            let Some(next) = self.state.advance(now) else { return Ok(()) };
            events = vec![next];
        }
    }
}

impl Job {
    /// Starts the job that `folder` holds, or resumes it.
    pub fn open(
        folder: &Path,
        identity: &Identity,
        recipe: Arc<Recipe>,
        examples: Arc<Examples>,
    ) -> Result<Self, CoordinatorError> {
        let (journal, events) = Journal::open(&folder.join("journal"), identity)?;
        let mut state = State::new(recipe.clone(), examples.clone());
        events.into_iter().for_each(|event| state.apply(event));
        if let Some(done) = recipe.step_of(state.version()).filter(|&done| done > recipe.train.steps) {
            return Err(CoordinatorError::PastTheEnd { done, asked: recipe.train.steps });
        }
        let store = Store::in_folder(&folder.join("artifacts"), &(&state.groups_in_use() | &state.weights_in_use()))?;
        let ledger = Ledger { state, journal, started: None };
        Ok(Self { ledger: Arc::new(Mutex::new(ledger)), changed: watch::Sender::new(()), store, examples })
    }

    /// Makes an adapter the policy's version 0, unless the job has one already. Call it before any worker starts.
    pub async fn start_from(&self, adapter: Vec<u8>) -> Result<(), Status> {
        if self.read(|state| state.latest().is_some()) {
            return Ok(());
        }
        let weights = self.store.put(adapter).await?;
        self.decide(|_, _| (vec![Event::Seeded { weights }], ())).await
    }

    /// How many results there are so far.
    pub fn reports(&self) -> usize {
        self.read(|state| state.reports().len())
    }

    /// Opens rounds and expires leases as time passes. It returns only when the job has failed.
    pub async fn keep_time(&self) -> Status {
        loop {
            if let Err(failure) = self.decide(|_, _| (Vec::new(), ())).await {
                return failure;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.ledger().state)
    }

    /// Waits until `ready` finds what it is looking for, or the job fails.
    pub(crate) async fn wait_for<T>(&self, ready: impl Fn(&State) -> Option<T>) -> Result<T, Status> {
        let mut changes = self.changed.subscribe();
        loop {
            let failed = |state: &State| state.failure().map(|cause| Err(Status::aborted(cause)));
            if let Some(outcome) = self.read(|state| ready(state).map(Ok).or_else(|| failed(state))) {
                return outcome;
            }
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
    }

    /// Makes one decision durable. It runs to its end even if the caller goes away.
    pub(crate) async fn decide<T: Send + 'static>(
        &self,
        decision: impl FnOnce(&mut State, Duration) -> (Vec<Event>, T) + Send + 'static,
    ) -> Result<T, Status> {
        let job = self.clone();
        let decide = move || {
            let mut ledger = job.ledger();
            if let Some(cause) = ledger.state.failure() {
                return Err(Status::aborted(cause));
            }
            let (in_use, now) =
                (ledger.state.weights_in_use(), ledger.started.get_or_insert_with(Instant::now).elapsed());
            let (events, reply) = decision(&mut ledger.state, now);
            let recorded = ledger.record(events, now).inspect_err(|error| ledger.state.fail(error.to_string()));
            job.changed.send_replace(());
            recorded.map_err(|error| Status::aborted(error.to_string()))?;
            Ok((reply, &in_use - &ledger.state.weights_in_use()))
        };
        let (reply, unused) =
            tokio::task::spawn_blocking(decide).await.map_err(|error| Status::internal(error.to_string()))??;
        for artifact in &unused {
            self.store.delete(artifact).await;
        }
        Ok(reply)
    }
}
