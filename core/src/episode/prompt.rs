//! Builds the prompt of an episode, and fits it to its token limit.

use super::error::EpisodeError;
use super::protocol::Protocol;
use super::truncation::max_passage_length;
use crate::codec::Token;
use crate::example::{Example, Passage};

/// The allowance for the number that a template puts before each prefetched passage.
const NUMBERING_TOKENS: usize = 5;

/// The start of an episode. All trajectories of a group share one.
pub struct Prompt {
    pub tokens: Vec<Token>,
    /// The most searches that the episode may make.
    pub max_searches: usize,
    /// The number of messages that were dropped from the start of the history so that the prompt fits.
    pub history_cut: u32,
    /// The search whose passages the prompt shows, with the passages truncated as they are shown.
    pub prefetched: Option<Search>,
}

/// A query and the passages that it found, best first.
#[derive(Clone)]
pub struct Search {
    pub query: String,
    pub passages: Vec<Passage>,
}

impl Protocol {
    /// The example's prompt, with as much recent history as fits. The instructions and the question are never cut.
    pub fn prompt(&self, example: &Example, max_searches: usize) -> Result<Prompt, EpisodeError> {
        self.prompt_after(None, example, max_searches)
    }

    /// Like [`Self::prompt`], but the prompt also shows the passages of a search that was made before the episode.
    pub fn prompt_after(
        &self,
        search: Option<Search>,
        example: &Example,
        max_searches: usize,
    ) -> Result<Prompt, EpisodeError> {
        let mut prefetched = search;
        let mut passage_texts = Vec::new();
        let mut limit = self.rollout.prompt_tokens;
        if let Some(search) = &mut prefetched {
            self.truncate_prefetched(&mut search.passages)?;
            passage_texts = search.passages.iter().map(|passage| passage.text.clone()).collect();
            limit += self.prefetch_tokens();
        }

        let encode = |history_cut: usize| {
            let history = &example.history[history_cut..];
            let message = self.prompts.question_with(&example.question, history, max_searches, &passage_texts)?;
            Ok(self.codec.encode_prompt(&message)?)
        };
        let fitted = fit_history(example.history.len(), limit, encode)?;
        Ok(Prompt { tokens: fitted.tokens, max_searches, history_cut: fitted.history_cut as u32, prefetched })
    }

    /// Truncates the longest passages, so that all of them fit in `rollout.observation_tokens`.
    fn truncate_prefetched(&self, passages: &mut [Passage]) -> Result<(), EpisodeError> {
        let mut encoded = Vec::new();
        for passage in passages.iter() {
            encoded.push(self.codec.encode_plain(&passage.text)?);
        }
        let budget = self.rollout.observation_tokens.saturating_sub(NUMBERING_TOKENS * passages.len());
        let max_length = max_passage_length(&encoded, budget);
        for (passage, tokens) in passages.iter_mut().zip(encoded) {
            if tokens.len() > max_length {
                passage.text = self.codec.decode(&tokens[..max_length])?;
            }
        }
        Ok(())
    }
}

/// A prompt that is within its token limit.
struct FittedPrompt {
    tokens: Vec<Token>,
    history_cut: usize,
}

/// Drops as few messages from the start of the history as it takes for the prompt to fit in `limit` tokens.
///
/// `encode` gives the prompt's tokens when that many messages are dropped.
fn fit_history(
    history_length: usize,
    limit: usize,
    encode: impl Fn(usize) -> Result<Vec<Token>, EpisodeError>,
) -> Result<FittedPrompt, EpisodeError> {
    let with_whole_history = encode(0)?;
    if with_whole_history.len() <= limit {
        return Ok(FittedPrompt { tokens: with_whole_history, history_cut: 0 });
    }
    let without_history = encode(history_length)?;
    if without_history.len() > limit {
        return Err(EpisodeError::PromptTooLong { tokens: without_history.len(), limit });
    }

    // This is a binary search between a cut that is known to be too small and one that is known to fit.
    let mut too_small_cut = 0;
    let mut best = FittedPrompt { tokens: without_history, history_cut: history_length };
    while best.history_cut - too_small_cut > 1 {
        let history_cut = best.history_cut.midpoint(too_small_cut);
        let tokens = encode(history_cut)?;
        if tokens.len() <= limit {
            best = FittedPrompt { tokens, history_cut };
        } else {
            too_small_cut = history_cut;
        }
    }
    Ok(best)
}
