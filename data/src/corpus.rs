//! Reads a corpus: a file of passages, or the passages inside a data set.

use std::collections::HashMap;
use std::path::Path;

use forage_core::example::Passage;

use crate::error::{DataError, ParseResult};
use crate::formats::common::with_title;
use crate::formats::{faithdial, inscit, multidoc2dial};
use crate::ids::{Fingerprint, SeenIds, fingerprint};
use crate::row::Row;
use crate::source::{Nesting, for_each_row};

/// Streams a corpus. If `visit` refuses a passage, the error names its row.
pub fn for_each_passage(path: &Path, mut visit: impl FnMut(Passage) -> Result<(), String>) -> Result<(), DataError> {
    let mut detected_format = None;
    let mut ids = SeenIds::default();
    let mut citations = Citations::default();

    for_each_row(path, Nesting::Conversations, |value, row_number| {
        let row = Row::new(value)?;
        let format = match detected_format {
            Some(format) => format,
            None => *detected_format.insert(CorpusFormat::detect(&row)?),
        };
        for passage in format.read(row)? {
            if format.repeats_passages() && !citations.insert(&passage) {
                continue;
            }
            ids.insert(&passage.id, row_number)?;
            visit(passage)?;
        }
        Ok(())
    })?;

    if ids.is_empty() {
        return Err(DataError::in_file(path, "no row holds a passage"));
    }
    Ok(())
}

/// Reads a whole corpus into memory.
pub fn read_corpus(path: &Path) -> Result<Vec<Passage>, DataError> {
    let mut passages = Vec::new();
    for_each_passage(path, |passage| {
        passages.push(passage);
        Ok(())
    })?;
    Ok(passages)
}

/// The layouts that a corpus can have. A file's first row decides which it has.
#[derive(Clone, Copy)]
enum CorpusFormat {
    /// One passage in each row.
    Plain,
    MultiDoc2Dial,
    Inscit,
    FaithDial,
}

impl CorpusFormat {
    fn detect(row: &Row) -> ParseResult<Self> {
        if row.has("spans") && row.has("doc_id") {
            Ok(Self::MultiDoc2Dial)
        } else if row.has_any(&["contents", "text"]) {
            Ok(Self::Plain)
        } else if row.has("dial_id") {
            Err("these are dialogues: the corpus is the file of documents".into())
        } else if row.has("turns") {
            Ok(Self::Inscit)
        } else if row.has_any(&["utterances", "knowledge"]) {
            Ok(Self::FaithDial)
        } else {
            Err("unknown layout: expected passages with `id`, and `contents` or `text`".into())
        }
    }

    fn read(self, row: Row) -> ParseResult<Vec<Passage>> {
        match self {
            Self::Plain => Ok(vec![read_plain_passage(row)?]),
            Self::MultiDoc2Dial => multidoc2dial::read_passages(row),
            Self::Inscit => inscit::read_passages(row),
            Self::FaithDial => faithdial::read_passages(row),
        }
    }

    /// These data sets quote a passage in every turn that cites it. In other formats a repeated id is a mistake.
    fn repeats_passages(self) -> bool {
        matches!(self, Self::Inscit | Self::FaithDial)
    }
}

fn read_plain_passage(mut row: Row) -> ParseResult<Passage> {
    let id = row.required_text(&["id", "_id", "docid"])?;
    if let Some(contents) = row.optional_text(&["contents"])? {
        return Ok(Passage { id, text: contents });
    }
    let title = row.optional_text(&["title"])?.unwrap_or_default();
    let text = row.text_or_blank(&["text", "contents"])?;
    Ok(Passage { id, text: with_title(&title, text) })
}

/// The passages that a data set has cited so far.
#[derive(Default)]
struct Citations {
    text_by_id: HashMap<Fingerprint, Fingerprint>,
}

impl Citations {
    /// Records a passage. Returns false if it was cited before, with the same id and the same text.
    fn insert(&mut self, passage: &Passage) -> bool {
        let text = fingerprint(&passage.text);
        let earlier_text = self.text_by_id.insert(fingerprint(&passage.id), text);
        earlier_text != Some(text)
    }
}
