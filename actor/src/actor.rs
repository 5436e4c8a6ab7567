//! The models, clients and settings that an actor uses for one job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use forage_core::episode::Protocol;
use forage_core::recipe::Recipe;
use forage_model::encoder::BertScorer;
use forage_model::engine::Engine;
use forage_rpc::client::{JudgeClient, RetrieverClient, RewardClient};

/// Plays and scores the episodes of one job.
///
/// [`Actor::perform`] turns a task into a scored group, and [`Actor::answer`] plays one episode without scoring it.
pub struct Actor<G = Engine> {
    pub job_id: String,
    pub recipe: Arc<Recipe>,
    /// The job's prompts, its tokenizer and the rules of an episode.
    pub protocol: Arc<Protocol>,
    /// Generates the policy's tokens. It can be any [`forage_model::generator::Generator`].
    pub engine: G,
    pub retriever: RetrieverClient,
    pub judge: JudgeClient,
    /// The clients of the user's reward servers, by the name of each reward's metric.
    pub remote_rewards: BTreeMap<String, RewardClient>,
    /// The model that measures BERTScore in evaluations, if the recipe asks for that metric.
    pub bertscore: Option<BertScorer>,
}

impl<G> Actor<G> {
    /// The timeout of each try of a call to the retriever, the judge or a reward server.
    pub(crate) fn call_timeout(&self) -> Duration {
        Duration::from_secs(self.recipe.actor.call_seconds)
    }
}
