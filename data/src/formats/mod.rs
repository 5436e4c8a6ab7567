//! Detects a data set's format from its first row, and reads its rows as examples.
//!
//! To add a format, write a file that turns a `Row` into examples. Then add a variant to `Format`, and a branch for it
//! in `Format::detect` and `Format::read`.

pub(crate) mod common;
pub(crate) mod faithdial;
pub(crate) mod inscit;
mod lamp_qa;
pub(crate) mod multidoc2dial;
mod qrecc;
mod search_r1;

use std::path::Path;

use forage_core::example::Example;

use crate::error::{DataError, ParseResult};
use crate::ids::SeenIds;
use crate::row::Row;
use crate::source::{Nesting, for_each_row};

/// Streams a data set. If `visit` refuses an example, the error names its row.
pub fn for_each_example(path: &Path, mut visit: impl FnMut(Example) -> Result<(), String>) -> Result<(), DataError> {
    let mut detected_format = None;
    let mut ids = SeenIds::default();

    for_each_row(path, Nesting::Conversations, |value, row_number| {
        let row = Row::new(value)?;
        let format = match &mut detected_format {
            Some(format) => format,
            None => detected_format.insert(Format::detect(&row)?),
        };
        for example in format.read(row, row_number)? {
            ids.insert(&example.id, row_number)?;
            visit(example)?;
        }
        Ok(())
    })?;

    if ids.is_empty() {
        return Err(DataError::in_file(path, "no row holds a question"));
    }
    Ok(())
}

/// Reads a whole data set into memory.
pub fn read_examples(path: &Path) -> Result<Vec<Example>, DataError> {
    let mut examples = Vec::new();
    for_each_example(path, |example| {
        examples.push(example);
        Ok(())
    })?;
    Ok(examples)
}

enum Format {
    /// LaMP-QA, and Forage's own format, which adds fields to it.
    LampQa,
    /// QReCC, and TopiOCQA, which adds fields to it.
    Qrecc,
    Inscit,
    MultiDoc2Dial,
    /// FaithDial's rows may have no ids, so its reader keeps a count from row to row.
    FaithDial(Box<faithdial::Reader>),
    SearchR1,
}

impl Format {
    /// The order of the checks matters, because formats share field names. QReCC has a `question` too, for example.
    fn detect(row: &Row) -> ParseResult<Self> {
        if row.has_any(&["Conversation_no", "Turn_no"]) {
            Ok(Self::Qrecc)
        } else if row.has("reward_model") {
            Ok(Self::SearchR1)
        } else if row.has("question") {
            Ok(Self::LampQa)
        } else if row.has("dial_id") {
            Ok(Self::MultiDoc2Dial)
        } else if row.has("turns") {
            Ok(Self::Inscit)
        } else if row.has_any(&["utterances", "history"]) {
            Ok(Self::FaithDial(Box::default()))
        } else if row.has_any(&["rubric_aspects", "aspects", "profile"]) {
            // This row lacks its question. LaMP-QA's reader will say so, which helps more than "unknown layout".
            Ok(Self::LampQa)
        } else if row.has_any(&["contents", "text", "spans"]) {
            Err("this is a corpus, not a data set".into())
        } else {
            let known = "LaMP-QA, QReCC, TopiOCQA, INSCIT, MultiDoc2Dial, FaithDial, Search-R1";
            Err(format!("unknown layout: expected {known}, or rows with `id` and `question`"))
        }
    }

    /// The examples in one row. A row that holds a whole conversation gives several.
    fn read(&mut self, row: Row, row_number: usize) -> ParseResult<Vec<Example>> {
        match self {
            Self::LampQa => Ok(vec![lamp_qa::read_example(row)?]),
            Self::Qrecc => Ok(vec![qrecc::read_example(row)?]),
            Self::SearchR1 => Ok(vec![search_r1::read_example(row, row_number)?]),
            Self::Inscit => inscit::read_examples(row, row_number),
            Self::MultiDoc2Dial => multidoc2dial::read_examples(row),
            Self::FaithDial(reader) => reader.read_examples(row),
        }
    }
}
