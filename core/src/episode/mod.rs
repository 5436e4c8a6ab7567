//! The episode as a state machine: it says what it needs next, and the caller supplies tokens or passages.
//!
//! Actions are parsed only from the tokens of the policy's current turn, so no prompt or passage can issue one.

mod demonstration;
mod protocol;
mod rewrite;

pub use demonstration::Demonstration;
pub use protocol::{Prompt, Protocol, Search};

use crate::codec::{Codec, CodecError, Token};
use crate::example::Passage;
use crate::prompts::PromptError;
use crate::tags::{Action, close, non_blank, open};
use crate::trajectory::{Draw, Trajectory, Transcript};

/// A guided policy ends its text by starting a closing tag. The environment writes the rest of the tag.
const CLOSING: &str = "</";

#[derive(Debug, thiserror::Error)]
pub enum EpisodeError {
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error(transparent)]
    Prompt(#[from] PromptError),
    #[error("the prompt takes {tokens} tokens with no history, but rollout.prompt_tokens is {limit}")]
    PromptTooLong { tokens: usize, limit: usize },
    #[error("the tokenizer cannot tell tags.search from tags.answer")]
    IndistinctTags,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Tokens(Turn),
    Passages { query: String },
    Nothing,
}

/// A request for policy tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub part: Part,
    pub max_tokens: usize,
    pub allowed: Option<Vec<Token>>,
    pub stop_texts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A whole unguided turn, tags included.
    Free,
    Thought,
    Choice,
    Query,
    Answer,
}

impl Turn {
    /// Whether the newest of the turn's `tokens` ends it, however the stop text is split into tokens.
    pub fn ends_at(&self, codec: &dyn Codec, tokens: &[Token]) -> bool {
        // A stop text spans at most a token per byte, so older tokens need no decoding.
        let window = self.stop_texts.iter().map(String::len).max().unwrap_or(0);
        let recent = &tokens[tokens.len().saturating_sub(window)..];
        tokens.last().is_some_and(|&token| codec.is_end(token))
            || codec.decode(recent).is_ok_and(|text| self.stop_texts.iter().any(|stop| text.contains(stop)))
    }
}

pub struct Episode<'a> {
    protocol: &'a Protocol,
    trajectory: Trajectory,
    need: Need,
    /// Turns left before the one that must answer.
    spare_turns: usize,
    /// Turns left that must search.
    owed_searches: usize,
    slipped: bool,
}

impl<'a> Episode<'a> {
    pub fn new(protocol: &'a Protocol, prompt: &Prompt) -> Result<Self, EpisodeError> {
        let trajectory = Trajectory { transcript: Transcript::new(&prompt.tokens), ..Trajectory::default() };
        let (spare_turns, owed_searches) = (prompt.max_searches, protocol.limits.min_searches);
        let mut episode =
            Self { protocol, trajectory, need: Need::Nothing, spare_turns, owed_searches, slipped: false };
        prompt.prefetched.iter().for_each(|search| episode.note_search(search.query.clone(), &search.passages));
        match prompt.prefetched.as_ref().filter(|_| protocol.limits.paste) {
            Some(search) => episode.paste(&search.passages)?,
            None => episode.begin_turn()?,
        }
        Ok(episode)
    }

    pub fn need(&self) -> &Need {
        &self.need
    }

    pub fn tokens(&self) -> &[Token] {
        self.trajectory.transcript.tokens()
    }

    pub fn transcript(&self) -> &Transcript {
        &self.trajectory.transcript
    }

    /// Answers [`Need::Tokens`].
    pub fn supply_tokens(&mut self, draws: Vec<Draw>) -> Result<(), EpisodeError> {
        let Need::Tokens(Turn { part, .. }) = self.need else { return Ok(()) };
        let Protocol { codec, tags, fork, .. } = self.protocol;
        let written: Vec<Token> = draws.iter().map(|draw| draw.token).filter(|&token| !codec.is_end(token)).collect();
        let ended = written.len() < draws.len();
        draws.into_iter().for_each(|draw| self.trajectory.transcript.push_policy(draw));
        let text = codec.decode(&written)?;
        match part {
            Part::Free => self.act(tags.parse(&text)),
            Part::Thought => {
                self.close_tag(&tags.think, &text, ended)?;
                self.write_markup("\n")?;
                self.offer_choice();
                Ok(())
            }
            Part::Choice => {
                let searches = written.first() == fork.search.first();
                let (tag, part) = if searches { (&fork.search, Part::Query) } else { (&fork.answer, Part::Answer) };
                self.write(&tag[1..]);
                self.ask(part);
                Ok(())
            }
            Part::Query => {
                let query = self.close_tag(&tags.search, &text, ended)?;
                self.act(query.map(Action::Search))
            }
            Part::Answer => {
                let answer = self.close_tag(&tags.answer, &text, ended)?;
                self.act(answer.map(Action::Answer))
            }
        }
    }

    /// Answers [`Need::Passages`].
    pub fn supply_passages(&mut self, passages: &[Passage]) -> Result<(), EpisodeError> {
        let Need::Passages { query } = &self.need else { return Ok(()) };
        self.note_search(query.clone(), passages);
        self.write(&self.protocol.observation(passages)?);
        self.next_turn()
    }

    pub fn finish(self) -> Trajectory {
        Trajectory { well_formed: self.trajectory.answer.is_some() && !self.slipped, ..self.trajectory }
    }

    fn note_search(&mut self, query: String, passages: &[Passage]) {
        self.trajectory.queries.push(query);
        self.trajectory.retrieved.push(passages.iter().map(|passage| passage.id.clone()).collect());
    }

    fn paste(&mut self, passages: &[Passage]) -> Result<(), EpisodeError> {
        let text = Vec::from_iter(passages.iter().map(|passage| passage.text.as_str())).join(" ");
        self.write(&self.protocol.codec.encode_plain(&text)?);
        self.trajectory.answer = non_blank(&text);
        Ok(())
    }

    fn act(&mut self, action: Option<Action>) -> Result<(), EpisodeError> {
        match action {
            Some(Action::Answer(answer)) => {
                self.trajectory.answer = Some(answer);
                self.need = Need::Nothing;
            }
            _ if self.spare_turns == 0 => self.need = Need::Nothing,
            Some(Action::Search(query)) => self.need = Need::Passages { query },
            None => {
                self.slipped = true;
                self.write(&self.protocol.reminder);
                self.next_turn()?;
            }
        }
        Ok(())
    }

    fn next_turn(&mut self) -> Result<(), EpisodeError> {
        self.spare_turns -= 1;
        if self.spare_turns == 0 && !self.protocol.limits.guided {
            self.write(&self.protocol.last_turn);
        }
        self.begin_turn()
    }

    fn begin_turn(&mut self) -> Result<(), EpisodeError> {
        let limits = &self.protocol.limits;
        if !limits.guided {
            self.ask(Part::Free);
        } else if limits.thought_tokens > 0 {
            self.write_markup(&open(&self.protocol.tags.think))?;
            self.ask(Part::Thought);
        } else {
            self.offer_choice();
        }
        Ok(())
    }

    fn offer_choice(&mut self) {
        let fork = &self.protocol.fork;
        self.write(&fork.shared);
        if self.spare_turns == 0 {
            self.write(&fork.answer);
            self.ask(Part::Answer);
        } else if self.owed_searches > 0 {
            self.owed_searches -= 1;
            self.write(&fork.search);
            self.ask(Part::Query);
        } else {
            self.ask(Part::Choice);
        }
    }

    fn ask(&mut self, part: Part) {
        let Protocol { limits, tags, fork, .. } = self.protocol;
        let closing = vec![CLOSING.to_owned()];
        let (max_tokens, stop_texts) = match part {
            Part::Free => (limits.turn_tokens, vec![close(&tags.search), close(&tags.answer)]),
            Part::Thought => (limits.thought_tokens, closing),
            Part::Choice => (1, Vec::new()),
            Part::Query => (limits.query_tokens, closing),
            Part::Answer => (limits.turn_tokens, closing),
        };
        let allowed = (part == Part::Choice).then(|| vec![fork.search[0], fork.answer[0]]);
        self.need = Need::Tokens(Turn { part, max_tokens, allowed, stop_texts });
    }

    /// Writes what is missing of the closing tag after guided `text`, and returns the content before it.
    fn close_tag(&mut self, name: &str, text: &str, ended: bool) -> Result<Option<String>, EpisodeError> {
        let closing = close(name);
        let (content, begun) = text.split_at(text.find(CLOSING).unwrap_or(text.len()));
        self.slipped |= begun.is_empty() && !ended;
        if !begun.starts_with(&closing) {
            self.write_markup(closing.strip_prefix(begun).unwrap_or(&closing))?;
        }
        Ok(non_blank(content))
    }

    fn write_markup(&mut self, text: &str) -> Result<(), EpisodeError> {
        self.write(&self.protocol.codec.encode_markup(text)?);
        Ok(())
    }

    fn write(&mut self, tokens: &[Token]) {
        self.trajectory.transcript.push_environment(tokens);
    }
}
