//! The environment's side of an episode, tokenized once per job.

use std::sync::Arc;

use super::EpisodeError;
use crate::codec::{Codec, Token};
use crate::example::{Example, Passage};
use crate::prompts::{Prompts, Template};
use crate::recipe::{Prefetch, Recipe, Rollout};
use crate::tags::{Tags, close, open};

/// Allowed for the words that a template puts around prefetched passages, and for each one's number.
const PREFETCH_WORDING: usize = 32;
const NUMBERING: usize = 5;

pub struct Protocol {
    pub(super) codec: Arc<dyn Codec>,
    pub(super) tags: Tags,
    pub(super) limits: Rollout,
    pub(super) fork: Fork,
    pub(super) reminder: Vec<Token>,
    pub(super) last_turn: Vec<Token>,
    frame: Frame,
    pub(super) prompts: Arc<Prompts>,
}

/// The opening tags of the two actions, split where their tokens first differ. That token is the guided choice.
pub(super) struct Fork {
    pub shared: Vec<Token>,
    pub search: Vec<Token>,
    pub answer: Vec<Token>,
}

struct Frame {
    open: Vec<Token>,
    line_end: Vec<Token>,
    close: Vec<Token>,
}

pub struct Prompt {
    pub tokens: Vec<Token>,
    pub max_searches: usize,
    pub history_cut: u32,
    pub prefetched: Option<Search>,
}

#[derive(Clone)]
pub struct Search {
    pub query: String,
    pub passages: Vec<Passage>,
}

impl Protocol {
    pub fn new(recipe: &Recipe, prompts: Arc<Prompts>, codec: Arc<dyn Codec>) -> Result<Self, EpisodeError> {
        let tags = recipe.tags.clone();
        let mut search = codec.encode_markup(&open(&tags.search))?;
        let mut answer = codec.encode_markup(&open(&tags.answer))?;
        let shared = search.iter().zip(&answer).take_while(|(left, right)| left == right).count();
        if shared == search.len().min(answer.len()) {
            return Err(EpisodeError::IndistinctTags);
        }
        let fork = Fork { search: search.split_off(shared), answer: answer.split_off(shared), shared: search };
        let frame = Frame {
            open: codec.encode_markup(&format!("\n{}\n", open(&tags.information)))?,
            line_end: codec.encode_markup("\n")?,
            close: codec.encode_markup(&format!("{}\n", close(&tags.information)))?,
        };
        let reminder = codec.encode_markup(&format!("\n{}\n", prompts.notice(Template::Reminder)?))?;
        let last_turn = codec.encode_markup(&format!("{}\n", prompts.notice(Template::LastTurn)?))?;
        Ok(Self { codec, tags, limits: recipe.rollout.clone(), fork, reminder, last_turn, frame, prompts })
    }

    pub fn codec(&self) -> &Arc<dyn Codec> {
        &self.codec
    }

    /// The prompt with as much recent history as fits. The instructions and the question are never cut.
    pub fn prompt(&self, example: &Example, max_searches: usize) -> Result<Prompt, EpisodeError> {
        self.prompt_after(None, example, max_searches)
    }

    /// The same, showing the passages of a search that was made beforehand.
    pub fn prompt_after(
        &self,
        search: Option<Search>,
        example: &Example,
        max_searches: usize,
    ) -> Result<Prompt, EpisodeError> {
        let prefetched = search.map(|search| self.shortened(search)).transpose()?;
        let passages =
            Vec::from_iter(prefetched.iter().flat_map(|search| &search.passages).map(|each| each.text.clone()));
        let limit = self.limits.prompt_tokens + prefetched.as_ref().map_or(0, |_| self.prefetch_tokens());
        let without = |cut: usize| -> Result<Vec<Token>, EpisodeError> {
            let message =
                self.prompts.question_with(&example.question, &example.history[cut..], max_searches, &passages)?;
            Ok(self.codec.encode_prompt(&message)?)
        };
        let (mut cut, mut tokens) = (0, without(0)?);
        if tokens.len() > limit {
            let mut too_small_a_cut = 0;
            (cut, tokens) = (example.history.len(), without(example.history.len())?);
            if tokens.len() > limit {
                return Err(EpisodeError::PromptTooLong { tokens: tokens.len(), limit });
            }
            while cut - too_small_a_cut > 1 {
                let middle = cut.midpoint(too_small_a_cut);
                match without(middle)? {
                    fitting if fitting.len() <= limit => (cut, tokens) = (middle, fitting),
                    _ => too_small_a_cut = middle,
                }
            }
        }
        Ok(Prompt { tokens, max_searches, history_cut: cut as u32, prefetched })
    }

    fn prefetch_tokens(&self) -> usize {
        if self.limits.prefetch == Prefetch::None { 0 } else { self.limits.observation_tokens + PREFETCH_WORDING }
    }

    fn shortened(&self, mut search: Search) -> Result<Search, EpisodeError> {
        let texts = search.passages.iter().map(|passage| self.codec.encode_plain(&passage.text));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        let budget = self.limits.observation_tokens.saturating_sub(NUMBERING * texts.len());
        let longest = fair_share(texts.iter().map(Vec::len), budget);
        for (passage, tokens) in search.passages.iter_mut().zip(texts).filter(|(_, tokens)| tokens.len() > longest) {
            passage.text = self.codec.decode(&tokens[..longest])?;
        }
        Ok(search)
    }

    /// An upper bound on the tokens of a whole episode.
    pub fn longest_episode(&self, max_searches: usize) -> usize {
        let limits = &self.limits;
        let mut turn = limits.turn_tokens;
        if limits.guided {
            // A tag takes at most a token per byte.
            let tags = [&self.tags.think, &self.tags.search, &self.tags.answer];
            let markup: usize = tags.iter().map(|name| 2 * close(name).len()).sum();
            turn = turn.max(limits.query_tokens) + limits.thought_tokens + markup;
        }
        let reply =
            (limits.observation_tokens + self.frame.open.len() + self.frame.close.len()).max(self.reminder.len());
        limits.prompt_tokens
            + self.prefetch_tokens()
            + (max_searches + 1) * turn
            + max_searches * reply
            + self.last_turn.len()
    }

    /// Numbered passages in their frame. The longest are shortened to fit the limit; the frame always stays.
    pub(super) fn observation(&self, passages: &[Passage]) -> Result<Vec<Token>, EpisodeError> {
        let Frame { open, line_end, close } = &self.frame;
        let numbered = passages.iter().zip(1..).map(|(passage, rank)| format!("{rank}. {}", passage.text));
        let lines = numbered.map(|line| self.codec.encode_plain(&line)).collect::<Result<Vec<_>, _>>()?;
        let markup = open.len() + close.len() + lines.len() * line_end.len();
        let longest = fair_share(lines.iter().map(Vec::len), self.limits.observation_tokens.saturating_sub(markup));

        let mut tokens = open.clone();
        for line in lines.iter().filter(|_| longest > 0) {
            tokens.extend(line.iter().take(longest).chain(line_end));
        }
        tokens.extend(close);
        Ok(tokens)
    }
}

/// The largest cap on each length that keeps their sum within `budget`.
fn fair_share(lengths: impl Iterator<Item = usize>, mut budget: usize) -> usize {
    let mut lengths: Vec<usize> = lengths.collect();
    lengths.sort_unstable();
    for (served, &length) in lengths.iter().enumerate() {
        let share = budget / (lengths.len() - served);
        if length > share {
            return share;
        }
        budget -= length;
    }
    usize::MAX
}
