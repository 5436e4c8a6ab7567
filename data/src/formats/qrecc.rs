//! QReCC, its SCAI variant, and TopiOCQA: a row is one turn of a conversation.

use forage_core::example::{Example, Role, Utterance};

use super::distinct;
use crate::row::{Parsed, Row, text};

pub(super) fn read(mut row: Row) -> Parsed<Example> {
    let role = |index: usize| if index.is_multiple_of(2) { Role::User } else { Role::Assistant };
    let id = format!("{}_{}", row.required(&["Conversation_no"])?, row.required(&["Turn_no"])?);
    let answer = row.optional(&["Truth_answer", "Answer"])?;
    let other_answers = row.rows(&["Additional_answers"], |mut other, _| other.optional(&["Answer"]))?;
    let mut gold_passages = row.texts(&["Truth_passages"])?;
    gold_passages.extend(row.within("Gold_passage", |mut passage| passage.optional(&["id"]))?);
    Ok(Example {
        id,
        question: row.required(&["Question"])?,
        history: row.list(&["Context"], |value, index| Ok(Utterance { role: role(index), text: text(value)? }))?,
        answers: distinct(answer.into_iter().chain(other_answers.into_iter().flatten())),
        rewrite: row.optional(&["Truth_rewrite", "Rewrite"])?,
        gold_passages,
        ..Example::default()
    })
}
