//! Asking a model for a question that stands without its conversation.

use super::{EpisodeError, Protocol};
use crate::codec::Token;
use crate::example::Example;

impl Protocol {
    pub const LONGEST_REWRITE: usize = 96;

    /// With as much of the latest history as fits. `None` if there is none, or no room for any.
    pub fn rewrite_prompt(
        &self,
        Example { question, history, .. }: &Example,
    ) -> Result<Option<Vec<Token>>, EpisodeError> {
        for cut in 0..history.len() {
            let tokens = self.codec.encode_prompt(&self.prompts.rewrite(question, &history[cut..])?)?;
            if tokens.len() <= self.limits.prompt_tokens {
                return Ok(Some(tokens));
            }
        }
        Ok(None)
    }

    /// A rewrite is one line.
    pub fn ends_rewrite(&self, written: &[Token]) -> bool {
        written.last().is_some_and(|&last| self.codec.is_end(last))
            || self.codec.decode(written).is_ok_and(|text| text.trim_start().contains('\n'))
    }

    /// `None` if the model wrote nothing.
    pub fn read_rewrite(&self, written: impl Iterator<Item = Token>) -> Result<Option<String>, EpisodeError> {
        let text = self.codec.decode(&Vec::from_iter(written.filter(|&token| !self.codec.is_end(token))))?;
        Ok(text.trim().lines().next().map(|line| line.trim().to_owned()))
    }
}
