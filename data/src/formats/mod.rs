//! The layouts that Forage reads. A file's first row decides which it has.

mod lamp_qa;
mod qrecc;

use std::collections::HashMap;
use std::path::Path;

use forage_core::example::{Example, Passage};

use crate::DataError;
use crate::row::{Parsed, Row};
use crate::source::for_each_row;

#[derive(Clone, Copy)]
struct Format {
    name: &'static str,
    /// A row with any of these keys has this format.
    marks: &'static [&'static str],
    read: fn(Row) -> Parsed<Example>,
}

const FORMATS: [Format; 2] = [lamp_qa::FORMAT, qrecc::FORMAT];

fn detect(row: &Row) -> Parsed<Format> {
    FORMATS.into_iter().find(|format| format.marks.iter().any(|key| row.has(key))).ok_or_else(|| {
        let known = FORMATS.map(|format| format!("{} (with `{}`)", format.name, format.marks[0]));
        format!("unknown layout: expected {}", known.join(" or "))
    })
}

/// Streams a data set.
pub fn for_each_example(path: &Path, mut visit: impl FnMut(Example)) -> Result<(), DataError> {
    let (mut format, mut ids) = (None, Ids::default());
    for_each_row(path, |value, number| {
        let row = Row::new(value)?;
        let format = match format {
            Some(known) => known,
            None => *format.insert(detect(&row)?),
        };
        let example = (format.read)(row)?;
        ids.claim(&example.id, number)?;
        visit(example);
        Ok(())
    })
}

pub fn read_examples(path: &Path) -> Result<Vec<Example>, DataError> {
    let mut examples = Vec::new();
    for_each_example(path, |example| examples.push(example))?;
    Ok(examples)
}

/// Reads rows of `{id, contents}`, or `{id, text}` with an optional `title`.
pub fn read_corpus(path: &Path) -> Result<Vec<Passage>, DataError> {
    let (mut passages, mut ids) = (Vec::new(), Ids::default());
    for_each_row(path, |value, number| {
        let mut row = Row::new(value)?;
        let id = row.required(&["id"])?;
        ids.claim(&id, number)?;
        let title = row.optional(&["title"])?.filter(|_| !row.has("contents"));
        let text = row.present(&["contents", "text"])?;
        passages.push(Passage { id, text: title.map_or_else(|| text.clone(), |title| format!("{title}\n{text}")) });
        Ok(())
    })?;
    Ok(passages)
}

#[derive(Default)]
struct Ids(HashMap<String, usize>);

impl Ids {
    fn claim(&mut self, id: &str, row: usize) -> Parsed<()> {
        self.0
            .insert(id.to_owned(), row)
            .map_or(Ok(()), |first| Err(format!("the id {id:?} is also that of row {first}")))
    }
}
