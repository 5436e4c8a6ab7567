//! A coordinator, and its time as the leader.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use forage_service::{process_name, random_id};
use tokio::sync::watch;
use tonic::Status;

use crate::admission::{Intake, Submissions};
use crate::allow::Allowed;
use crate::datasets::Datasets;
use crate::journal::{History, Journal, JournalError, Problem};
use crate::ledger::Ledger;
use crate::metrics;
use crate::state::{Cluster, Timing};
use crate::store::Store;

const TICK: Duration = Duration::from_millis(100);

pub struct Settings {
    pub store: Store,
    pub intake: Intake,
    pub allowed: Allowed,
    /// How long a worker may go without a heartbeat.
    pub silence: Duration,
    pub largest_upload: u64,
    /// Unfinished jobs of one researcher.
    pub most_jobs: usize,
}

impl Settings {
    pub(crate) fn heartbeat_interval(&self) -> Duration {
        (self.silence / 4).min(Duration::from_secs(5))
    }
}

/// Serves both of the coordinator's APIs, which answer only while it leads.
#[derive(Clone)]
pub struct Coordinator {
    pub(crate) name: String,
    pub(crate) settings: Arc<Settings>,
    leader: watch::Sender<Option<Arc<Leader>>>,
}

pub struct Leader {
    pub(crate) settings: Arc<Settings>,
    pub(crate) ledger: Ledger,
    pub(crate) datasets: Datasets,
    pub(crate) submissions: Submissions,
}

/// Steps down however the leader's future ends.
struct Term(Coordinator);

impl Drop for Term {
    fn drop(&mut self) {
        metrics::step_down();
        self.0
            .leader
            .send_replace(None)
            .inspect(|leader| leader.ledger.close("this coordinator is no longer the leader"));
    }
}

impl Coordinator {
    pub fn new(settings: Settings) -> Self {
        metrics::LEADS.set(&[], 0.0);
        Self { name: process_name(), settings: settings.into(), leader: watch::Sender::new(None) }
    }

    pub fn leader(&self) -> Result<Arc<Leader>, Status> {
        self.leader.borrow().clone().ok_or_else(|| Status::unavailable("this coordinator is not the leader"))
    }

    /// Takes the lead at once. The future keeps it, until it is dropped or the journal fails.
    pub fn lead<J: Journal>(
        &self,
        mut journal: J,
        history: History,
        grace: Duration,
    ) -> Result<impl Future<Output = JournalError> + Send + use<J>, JournalError> {
        let (settings, place) = (self.settings.clone(), "the journal".to_owned());
        let timing = Timing { silence: settings.silence, grace, term: random_id(4) };
        let cluster = Cluster::restore(history.snapshot.as_deref(), history.entries, timing);
        let cluster = cluster
            .map_err(|_| JournalError { place: place.clone(), problem: Problem::Damaged("its snapshot".into()) })?;
        let ledger = Ledger::new(cluster, settings.silence / 4);
        let leader =
            Arc::new(Leader { settings, ledger, datasets: Datasets::default(), submissions: Submissions::new() });
        self.leader.send_replace(Some(leader.clone()));
        let term = Term(self.clone());
        Ok(async move {
            let _term = term;
            tokio::select! {
                failure = leader.ledger.keep_writing(&mut journal) => failure,
                Err(crash) = leader.keep_time() => JournalError { place, problem: Problem::Refused(crash.message().to_owned()) },
                never = leader.keep_tidy() => match never {},
                never = metrics::keep_reporting(&leader.ledger) => match never {},
            }
        })
    }
}

impl Leader {
    async fn keep_time(&self) -> Result<Infallible, Status> {
        loop {
            self.ledger.peek(Cluster::tick)?;
            tokio::time::sleep(TICK).await;
        }
    }

    /// Looks at the state once it is durable.
    pub async fn read<T>(&self, look: impl FnOnce(&Cluster) -> T) -> Result<T, Status> {
        self.ledger.read(|cluster| Ok(look(cluster))).await
    }
}
