//! The search that the baselines make before an episode.

use std::sync::Arc;

use forage_core::episode::{Prompt, Protocol, Search};
use forage_core::example::Example;
use forage_core::recipe::Prefetch;
use forage_model::generator::{CompletionRequest, Generator, Sampling};

use crate::search::Searcher;
use crate::{Actor, ActorError};

impl<G: Generator> Actor<G> {
    pub(crate) async fn prompt(
        &self,
        example: &Example,
        searches: usize,
        policy: &G::Policy,
    ) -> Result<Prompt, ActorError> {
        let query = match self.recipe.rollout.prefetch {
            Prefetch::None => return Ok(self.protocol.prompt(example, searches)?),
            Prefetch::Question => None,
            Prefetch::Rewrite => rewrite(&self.engine, &self.protocol, policy, example).await?,
        };
        let query = query.unwrap_or_else(|| example.question.clone());
        let passages = Searcher::new(self, example).search(&query).await?;
        Ok(self.protocol.prompt_after(Some(Search { query, passages }), example, searches)?)
    }
}

/// The question as it would stand without its conversation. `None` if it has none, if that is too long, or if the
/// model wrote nothing.
pub async fn rewrite<G: Generator>(
    generator: &G,
    protocol: &Arc<Protocol>,
    policy: &G::Policy,
    example: &Example,
) -> Result<Option<String>, ActorError> {
    let Some(tokens) = protocol.rewrite_prompt(example)? else { return Ok(None) };
    let request = CompletionRequest {
        tokens,
        sampling: Sampling::greedy(),
        max_tokens: Protocol::LONGEST_REWRITE,
        stop: Protocol::rewrite_stop_rules(),
    };
    let completion = generator.complete(policy, request, protocol.codec(), None).await?;
    Ok(protocol.read_rewrite(completion.draws.into_iter().map(|draw| draw.token))?)
}
