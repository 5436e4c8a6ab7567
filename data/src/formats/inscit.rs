//! INSCIT: a row is a conversation, whose turns have one or two labelled responses with their evidence.

use forage_core::example::{Example, Passage};

use super::{conversation_so_far, distinct};
use crate::corpus::titled;
use crate::row::{Parsed, Row};

pub(super) fn read(mut row: Row, number: usize) -> Parsed<Vec<Example>> {
    let conversation = row.optional(&["conv_id", "id"])?.unwrap_or_else(|| number.to_string());
    row.rows(&["turns"], |mut turn, index| {
        let (history, question) = conversation_so_far(&mut turn, "context")?;
        let labels = turn.rows(&["labels"], |mut label, _| {
            let evidence = label.rows(&["evidence"], |mut passage, _| passage.required(&["passage_id"]))?;
            Ok((label.optional(&["response"])?, evidence))
        })?;
        let (answers, evidence): (Vec<_>, Vec<_>) = labels.into_iter().unzip();
        Ok(Example {
            id: format!("{conversation}_{}", index + 1),
            question,
            history,
            answers: answers.into_iter().flatten().collect(),
            gold_passages: distinct(evidence.into_iter().flatten()),
            ..Example::default()
        })
    })
}

/// The evidence of every label, with repeats.
pub(crate) fn passages(mut row: Row) -> Parsed<Vec<Passage>> {
    let passage = |mut passage: Row, _| {
        let title = passage.texts(&["passage_titles"])?.join(" / ");
        Ok(Passage {
            id: passage.required(&["passage_id"])?,
            text: titled(&title, passage.present(&["passage_text"])?),
        })
    };
    let of_turn =
        |mut turn: Row, _| Ok(turn.rows(&["labels"], |mut label, _| label.rows(&["evidence"], passage))?.concat());
    Ok(row.rows(&["turns"], of_turn)?.concat())
}
