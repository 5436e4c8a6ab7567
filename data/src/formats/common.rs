//! Parsing steps that several formats share.

use std::collections::HashSet;

use forage_core::example::{Role, Utterance};

use crate::error::ParseResult;
use crate::row::{Row, into_text, is_blank};

/// A conversation up to the question that is to be answered.
pub(super) struct Conversation {
    pub history: Vec<Utterance>,
    pub question: String,
}

/// Reads the list of texts called `key`. The speakers alternate, and the last text is the user's question.
pub(super) fn read_conversation(row: &mut Row, key: &str) -> ParseResult<Conversation> {
    let mut texts = row.list(&[key], |value, _| into_text(value))?;
    let question = match texts.pop() {
        Some(question) if !is_blank(&question) => question,
        _ => return Err(format!("`{key}` must end with the question")),
    };
    // The assistant spoke just before the question, so it also spoke first if the history's length is odd.
    let first_speaker = if texts.len().is_multiple_of(2) { Role::User } else { Role::Assistant };
    Ok(Conversation { history: alternate_speakers(texts, first_speaker), question })
}

/// Gives the texts to the two speakers in turn.
pub(super) fn alternate_speakers(texts: Vec<String>, first_speaker: Role) -> Vec<Utterance> {
    let mut utterances = Vec::with_capacity(texts.len());
    let mut role = first_speaker;
    for text in texts {
        utterances.push(Utterance { role, text });
        role = if role == Role::User { Role::Assistant } else { Role::User };
    }
    utterances
}

pub(super) fn parse_role(name: &str) -> ParseResult<Role> {
    match name.trim().to_lowercase().as_str() {
        "user" => Ok(Role::User),
        "assistant" | "agent" => Ok(Role::Assistant),
        _ => Err(format!("`role` is {name:?}, but must be user, assistant or agent")),
    }
}

/// Removes repeats, and keeps the order of first appearance.
pub(super) fn distinct(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut kept = Vec::new();
    for text in texts {
        if seen.insert(text.clone()) {
            kept.push(text);
        }
    }
    kept
}

/// Puts a passage's title, if it has one, on a line above its text.
pub(crate) fn with_title(title: &str, text: String) -> String {
    if title.is_empty() { text } else { format!("{title}\n{text}") }
}
