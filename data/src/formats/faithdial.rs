//! FaithDial: a row is a dialogue, or one of its turns. The corpus is the set of its `knowledge` texts.

use forage_core::example::{Example, Passage};

use super::conversation_so_far;
use crate::ids::fingerprint;
use crate::row::{Parsed, Row};

/// Numbers dialogues and turns alike, whether or not the file is flattened.
#[derive(Default)]
pub(super) struct Reader {
    dialogues: usize,
    name: String,
    turns: usize,
    previous: Option<Example>,
}

impl Reader {
    pub fn read(&mut self, mut row: Row) -> Parsed<Vec<Example>> {
        let (name, whole_dialogue) = (row.optional(&["dialog_idx"])?, row.has("utterances"));
        let mut examples = turns(row, example)?;
        let goes_on = match (&name, self.previous.as_ref().zip(examples.first())) {
            (Some(name), _) => *name == self.name,
            (None, Some((previous, next))) => follows(previous, next),
            (None, None) => false,
        };
        if whole_dialogue || !goes_on {
            self.name = name.unwrap_or_else(|| self.dialogues.to_string());
            (self.dialogues, self.turns) = (self.dialogues + 1, 0);
        }
        for example in &mut examples {
            self.turns += 1;
            example.id = format!("{}_{}", self.name, self.turns);
        }
        self.previous = examples.last().cloned();
        Ok(examples)
    }
}

fn follows(previous: &Example, next: &Example) -> bool {
    next.history.get(previous.history.len()).is_some_and(|utterance| utterance.text == previous.question)
}

fn turns<T>(mut row: Row, read: fn(Row) -> Parsed<T>) -> Parsed<Vec<T>> {
    if row.has("utterances") { row.rows(&["utterances"], |turn, _| read(turn)) } else { Ok(vec![read(row)?]) }
}

fn example(mut turn: Row) -> Parsed<Example> {
    let (history, question) = conversation_so_far(&mut turn, "history")?;
    Ok(Example {
        question,
        history,
        answers: turn.texts(&["response"])?,
        gold_passages: knowledge(turn)?.into_iter().map(|passage| passage.id).collect(),
        ..Example::default()
    })
}

/// Named by its content, so that the splits agree on ids.
fn knowledge(mut turn: Row) -> Parsed<Option<Passage>> {
    Ok(turn.optional(&["knowledge"])?.map(|text| Passage { id: hex::encode(fingerprint(&text)), text }))
}

/// With repeats.
pub(crate) fn passages(row: Row) -> Parsed<Vec<Passage>> {
    Ok(turns(row, knowledge)?.into_iter().flatten().collect())
}
