//! An episode's request for tokens from the policy, and the rule for when generation stops.

use crate::codec::{Codec, Token};

/// A guided policy ends its text by starting a closing tag. The environment writes the rest of the tag.
pub(super) const CLOSING_TAG_START: &str = "</";

/// A request for tokens from the policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub part: Part,
    pub max_tokens: usize,
    /// The only tokens that may be sampled. `None` allows the whole vocabulary.
    pub allowed: Option<Vec<Token>>,
    /// Generation stops as soon as the policy has written one of these.
    pub stop_texts: Vec<String>,
}

/// What the policy is asked to write. An unguided turn is one request, and a guided turn is several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A whole unguided turn, tags included.
    Free,
    /// The reasoning at the start of a guided turn.
    Thought,
    /// The single token with which a guided policy chooses between searching and answering.
    Choice,
    /// The text of a guided search query.
    Query,
    /// The text of a guided answer.
    Answer,
}

impl Turn {
    /// Whether generation stops after `tokens`, which are all that the policy has written for this request.
    ///
    /// Stop texts are matched on decoded text, so it does not matter how they are split into tokens.
    pub fn ends_at(&self, codec: &dyn Codec, tokens: &[Token]) -> bool {
        if tokens.last().is_some_and(|&token| codec.is_end(token)) {
            return true;
        }
        // A stop text spans at most one token for each of its bytes, so older tokens need no decoding.
        let longest_stop = self.stop_texts.iter().map(String::len).max().unwrap_or(0);
        let recent_tokens = &tokens[tokens.len().saturating_sub(longest_stop)..];
        match codec.decode(recent_tokens) {
            Ok(text) => self.stop_texts.iter().any(|stop| text.contains(stop)),
            Err(_) => false,
        }
    }
}
