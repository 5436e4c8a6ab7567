//! Leases tasks, plays their episodes on the engine, has them scored, and returns the groups.

mod episodes;
mod policies;
mod prefetch;
mod scoring;
mod search;
mod tasks;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use forage_core::episode::Protocol;
use forage_core::recipe::Recipe;
use forage_model::encoder::BertScorer;
use forage_model::engine::Engine;
use forage_service::client::{JudgeClient, RetrieverClient, RewardClient};
use tonic::Status;

pub use self::episodes::{Live, Written};
pub use self::prefetch::rewrite;
pub use self::worker::{Peers, run};

/// An actor's part in one job.
pub struct Actor<G = Engine> {
    pub job_id: String,
    pub recipe: Arc<Recipe>,
    pub protocol: Arc<Protocol>,
    /// What writes the policy's tokens: any [`forage_model::generator::Generator`].
    pub engine: G,
    pub retriever: RetrieverClient,
    pub judge: JudgeClient,
    /// By metric name.
    pub remote_rewards: BTreeMap<String, RewardClient>,
    pub bertscore: Option<BertScorer>,
}

impl<G> Actor<G> {
    fn call_limit(&self) -> Duration {
        Duration::from_secs(self.recipe.actor.call_seconds)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ActorError {
    #[error(transparent)]
    Model(#[from] forage_model::ModelError),
    #[error(transparent)]
    Episode(#[from] forage_core::episode::EpisodeError),
    #[error("the retriever: {}", .0.message())]
    Retriever(Status),
    #[error("no answer could be scored: {}", .0.message())]
    Unscored(Status),
    #[error("{0}")]
    RemoteReward(String),
    #[error("the coordinator: {}", .0.message())]
    Coordinator(Status),
    #[error("a task crashed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

impl ActorError {
    /// Whether it is no fault of the example, so that any other would fail too.
    fn dooms_job(&self) -> bool {
        match self {
            Self::Retriever(status) | Self::Unscored(status) => forage_service::retry::dooms_job(status),
            Self::Model(error) => matches!(error, forage_model::ModelError::Failed(_)),
            Self::Episode(_) => false,
            Self::RemoteReward(_) | Self::Coordinator(_) | Self::Crashed(_) => true,
        }
    }
}
