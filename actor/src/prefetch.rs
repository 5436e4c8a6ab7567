//! The search that the baselines make before an episode.

use std::sync::Arc;

use forage_core::episode::{Prompt, Protocol, Search};
use forage_core::example::Example;
use forage_core::recipe::Prefetch;
use forage_model::engine::{Engine, Policy, Request, Sampling};

use crate::search::Searcher;
use crate::{Actor, ActorError};

impl Actor {
    pub(crate) async fn prompt(
        &self,
        example: &Example,
        searches: usize,
        policy: &Policy,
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
pub async fn rewrite(
    engine: &Engine,
    protocol: &Arc<Protocol>,
    policy: &Policy,
    example: &Example,
) -> Result<Option<String>, ActorError> {
    let Some(tokens) = protocol.rewrite_prompt(example)? else { return Ok(None) };
    let own = protocol.clone();
    let request = Request {
        tokens,
        policy: policy.clone(),
        sampling: Sampling::greedy(),
        max_tokens: Protocol::LONGEST_REWRITE,
        stop: Box::new(move |written| own.ends_rewrite(written)),
    };
    Ok(protocol.read_rewrite(engine.generate(request).await?.draws.into_iter().map(|draw| draw.token))?)
}
