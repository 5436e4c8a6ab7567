//! A coordinator's life beside others: it stands by, takes the lead when nobody has it, and stands by again.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use forage_service::server::Health;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Coordinator;
use crate::journal::{JournalError, Problem, Redis};

const POLL: Duration = Duration::from_millis(200);

impl Coordinator {
    /// Runs until `stop`, and then hands the lead over at once. It fails on what waiting cannot mend.
    pub async fn campaign(&self, redis: &Redis, health: &Health, stop: &CancellationToken) -> Result<(), JournalError> {
        let term = AtomicU64::new(0);
        let failure = stop.run_until_cancelled(self.stand_by(redis, health, &term)).await;
        drop(timeout(redis.lease, redis.release(term.into_inner())).await);
        failure.map_or(Ok(()), Err)
    }

    async fn stand_by(&self, redis: &Redis, health: &Health, last_term: &AtomicU64) -> JournalError {
        let mut reachable = None;
        loop {
            let acquired = redis.acquire(&self.name).await;
            health.set(acquired.is_ok(), false).await;
            let is_change = reachable.replace(acquired.is_ok()) != Some(acquired.is_ok());
            if is_change && acquired.is_ok() {
                redis.warnings().await.iter().for_each(|warning| tracing::warn!("{warning}"));
            }
            let failure = match acquired {
                Ok(None) => None,
                Ok(Some(term)) => {
                    last_term.store(term, Ordering::Relaxed);
                    tracing::info!("leading, in term {term}");
                    let failure = tokio::select! {
                        failure = self.keep_lease(redis, term, health) => failure,
                        ended = self.lead_from(redis, term) => ended.unwrap_or_else(|failure| failure),
                    };
                    tracing::warn!("no longer leading: {failure}");
                    Some(failure)
                }
                Err(failure) => {
                    if is_change {
                        tracing::warn!("{failure}");
                    }
                    Some(failure)
                }
            };
            match failure {
                Some(failure) if !matches!(failure.problem, Problem::Deposed | Problem::Unavailable(_)) => {
                    return failure;
                }
                _ => sleep(POLL).await,
            }
        }
    }

    async fn lead_from(&self, redis: &Redis, term: u64) -> Result<JournalError, JournalError> {
        let (journal, history) = redis.open(term).await?;
        // Workers find a new leader within their longest pause between tries.
        let grace = if term > 1 { self.settings.silence / 4 } else { Duration::ZERO };
        Ok(self.lead(journal, history, grace)?.await)
    }

    /// It goes on while Redis is away: the fence, and not the clock, is what keeps two leaders from writing.
    async fn keep_lease(&self, redis: &Redis, term: u64, health: &Health) -> JournalError {
        loop {
            sleep(POLL.min(redis.lease / 4)).await;
            match redis.renew(term, &self.name).await {
                Err(failure) if !matches!(failure.problem, Problem::Unavailable(_)) => return failure,
                renewed => health.set(renewed.is_ok(), renewed.is_ok() && self.leader().is_ok()).await,
            }
        }
    }
}
