//! Leader election: a coordinator stands by, takes the lead when nobody has it, and stands by again when it loses it.
//!
//! The "lease" in this file is the leader's key in Redis. It has nothing to do with the leases on tasks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use forage_rpc::server::Health;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::coordinator::Coordinator;
use crate::journal::{JournalError, Problem, Redis};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Coordinator {
    /// Competes for the lead until `stop` is cancelled, and then hands the lead over at once. It waits out an outage of
    /// Redis, and fails only on errors that waiting cannot mend.
    pub async fn campaign(&self, redis: &Redis, health: &Health, stop: &CancellationToken) -> Result<(), JournalError> {
        let last_term = AtomicU64::new(0);
        let failure = stop.run_until_cancelled(self.keep_campaigning(redis, health, &last_term)).await;
        // If the release fails, the lease runs out by itself.
        let _ = timeout(redis.lease, redis.release(last_term.into_inner())).await;
        match failure {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }

    async fn keep_campaigning(&self, redis: &Redis, health: &Health, last_term: &AtomicU64) -> JournalError {
        let mut was_reachable = None;
        loop {
            let acquired = redis.acquire(&self.name).await;
            // A standby that can reach Redis is ready, but it is not serving.
            let is_ready = acquired.is_ok();
            let is_serving = false;
            health.set(is_ready, is_serving).await;

            // Each warning is logged when Redis comes or goes, and not at every poll.
            if was_reachable != Some(acquired.is_ok()) {
                was_reachable = Some(acquired.is_ok());
                match &acquired {
                    Ok(_) => warn_of_unsafe_settings(redis).await,
                    Err(failure) => tracing::warn!("{failure}"),
                }
            }

            let failure = match acquired {
                Ok(None) => None,
                Ok(Some(term)) => {
                    last_term.store(term, Ordering::Relaxed);
                    Some(self.serve_term(redis, term, health).await)
                }
                Err(failure) => Some(failure),
            };
            if let Some(failure) = failure
                && !matches!(failure.problem, Problem::Deposed | Problem::Unavailable(_))
            {
                return failure;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Leads for one term, and returns the error that ended it.
    async fn serve_term(&self, redis: &Redis, term: u64, health: &Health) -> JournalError {
        tracing::info!("leading, in term {term}");
        let failure = tokio::select! {
            failure = self.keep_renewing_lease(redis, term, health) => failure,
            failure = self.restore_and_lead(redis, term) => failure,
        };
        tracing::warn!("no longer leading: {failure}");
        failure
    }

    async fn restore_and_lead(&self, redis: &Redis, term: u64) -> JournalError {
        let (journal, history) = match redis.open(term).await {
            Ok(opened) => opened,
            Err(failure) => return failure,
        };
        // The previous leader's workers need this long to find the new one. The first leader has none to wait for.
        let grace = if term > 1 { self.settings.silence / 4 } else { Duration::ZERO };
        match self.lead(journal, history, grace) {
            Ok(leading) => leading.await,
            Err(failure) => failure,
        }
    }

    /// The leader does not step down while Redis is unreachable, even if its lease runs out. That is safe, because
    /// Redis rejects every write of a term that has been superseded.
    async fn keep_renewing_lease(&self, redis: &Redis, term: u64, health: &Health) -> JournalError {
        loop {
            sleep(POLL_INTERVAL.min(redis.lease / 4)).await;
            let is_ready = match redis.renew(term, &self.name).await {
                Ok(()) => true,
                Err(failure) if failure.is_outage() => false,
                Err(failure) => return failure,
            };
            let is_serving = is_ready && self.leader().is_ok();
            health.set(is_ready, is_serving).await;
        }
    }
}

async fn warn_of_unsafe_settings(redis: &Redis) {
    for warning in redis.warnings().await {
        tracing::warn!("{warning}");
    }
}
