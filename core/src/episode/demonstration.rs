//! Demonstrations of the format, for the warm start.
//!
//! They see only the question, the history and what a search returns: no gold answer, rewrite or rubric. Whether to
//! search, and which passage to quote, are left to chance, so those decisions remain for RL to learn.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{CLOSING, EpisodeError, Part, Protocol, Turn};
use crate::codec::Token;
use crate::example::{Example, Passage, Role};
use crate::seed::Seed;
use crate::tags::{Action, close, non_blank, open};
use crate::trajectory::Draw;

const THOUGHT_BEFORE_SEARCH: &str = "I should look this up.";
const THOUGHT_BEFORE_ANSWER: &str = "I can answer now.";

pub struct Demonstration {
    seed: Seed,
}

impl Demonstration {
    pub fn new(seed: Seed) -> Self {
        Self { seed }
    }

    /// Half of the demonstrations search, with the question, the previous one or both.
    pub fn query(&self, example: &Example) -> Option<String> {
        let mut rng = self.seed.with("query").rng();
        if rng.random_bool(0.5) {
            return None;
        }
        let previous = example.history.iter().rfind(|utterance| utterance.role == Role::User);
        Some(match (previous, rng.random_range(0..3)) {
            (Some(previous), 0) => previous.text.clone(),
            (Some(previous), 1) => format!("{} {}", previous.text, example.question),
            _ => example.question.clone(),
        })
    }

    /// One passage at random, or now and then two. They make one sentence, so that a full stop means the end.
    pub fn quote(&self, passages: &[Passage]) -> Option<String> {
        let mut rng = self.seed.with("quote").rng();
        let count = if rng.random_bool(0.25) { 2 } else { 1 };
        let texts = passages.choose_multiple(&mut rng, count).filter_map(|passage| non_blank(&passage.text));
        texts.reduce(|first, second| format!("{}, and {second}", first.trim_end_matches('.')))
    }

    /// The tokens that a policy would write for `turn` on its way to `action`.
    pub fn script(protocol: &Protocol, turn: &Turn, action: &Action) -> Result<Vec<Draw>, EpisodeError> {
        let Protocol { tags, fork, codec, .. } = protocol;
        let (tag, choice, thought, content) = match action {
            Action::Search(query) => (&tags.search, fork.search[0], THOUGHT_BEFORE_SEARCH, query),
            Action::Answer(answer) => (&tags.answer, fork.answer[0], THOUGHT_BEFORE_ANSWER, answer),
        };
        let tokens = match turn.part {
            Part::Choice => vec![choice],
            Part::Thought => fit(protocol, thought, CLOSING, turn.max_tokens)?,
            Part::Query | Part::Answer => fit(protocol, content, CLOSING, turn.max_tokens)?,
            Part::Free => {
                let opening = format!("{}{thought}{}\n{}", open(&tags.think), close(&tags.think), open(tag));
                let mut tokens = codec.encode_markup(&opening)?;
                tokens.extend(fit(protocol, content, &close(tag), turn.max_tokens.saturating_sub(tokens.len()))?);
                tokens
            }
        };
        let scripted = |token| Draw { token, logprob: 0.0, allowed: turn.allowed.clone() };
        Ok(tokens.into_iter().take(turn.max_tokens).map(scripted).collect())
    }
}

/// `content` and then `ending`, dropping words from the end of the content until both fit.
fn fit(protocol: &Protocol, content: &str, ending: &str, limit: usize) -> Result<Vec<Token>, EpisodeError> {
    // Quoted text must not act as a tag.
    let content = content.replace('<', " ");
    let mut words: Vec<&str> = content.split_whitespace().take(limit).collect();
    loop {
        let tokens = protocol.codec.encode_plain(&(words.join(" ") + ending))?;
        if tokens.len() <= limit || words.pop().is_none() {
            return Ok(tokens);
        }
    }
}
