//! QReCC and its SCAI variant: a turn of a conversation, with a rewrite that stands alone.

use forage_core::example::{Example, Role, Utterance};

use super::Format;
use crate::row::{Parsed, Row, text};

pub(super) const FORMAT: Format = Format { name: "QReCC", marks: &["Conversation_no", "Turn_no"], read };

fn read(mut row: Row) -> Parsed<Example> {
    let role = |index: usize| if index.is_multiple_of(2) { Role::User } else { Role::Assistant };
    Ok(Example {
        id: format!("{}_{}", row.required(&["Conversation_no"])?, row.required(&["Turn_no"])?),
        question: row.required(&["Question"])?,
        history: row.list(&["Context"], |value, index| Ok(Utterance { role: role(index), text: text(value)? }))?,
        answers: row.optional(&["Truth_answer", "Answer"])?.into_iter().collect(),
        rewrite: row.optional(&["Truth_rewrite", "Rewrite"])?,
        gold_passages: row.list(&["Truth_passages"], |value, _| text(value))?,
        ..Example::default()
    })
}
