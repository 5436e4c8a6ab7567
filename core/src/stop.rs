//! When generation stops, as data that any generator can be sent.

use crate::codec::{Codec, Token};

/// Generation stops at the first token that meets any of these rules. That token is kept. The default has no rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StopRules {
    /// Stops at any of the model's end-of-turn tokens.
    pub at_end_token: bool,
    /// Stops once the decoded text holds one of these, however it is split into tokens.
    pub at_texts: Vec<String>,
    /// Stops at the end of the first line that is not blank.
    pub after_first_line: bool,
}

impl StopRules {
    /// Whether generation stops after `written`, which are all the tokens generated so far.
    pub fn are_met(&self, codec: &dyn Codec, written: &[Token]) -> bool {
        if self.at_end_token && written.last().is_some_and(|&token| codec.is_end(token)) {
            return true;
        }
        if self.after_first_line && codec.decode(written).is_ok_and(|text| text.trim_start().contains('\n')) {
            return true;
        }
        // A stop text spans at most one token for each of its bytes, so older tokens need no decoding.
        let Some(longest_text) = self.at_texts.iter().map(String::len).max() else { return false };
        let recent_tokens = &written[written.len().saturating_sub(longest_text)..];
        codec.decode(recent_tokens).is_ok_and(|text| self.at_texts.iter().any(|stop| text.contains(stop)))
    }
}
