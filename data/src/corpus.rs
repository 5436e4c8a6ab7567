//! Corpora: files of passages, and the passages inside some data sets.

use std::collections::HashMap;
use std::path::Path;

use forage_core::example::Passage;

use crate::DataError;
use crate::formats::{faithdial, inscit, multidoc2dial};
use crate::ids::{Fingerprint, Ids, fingerprint};
use crate::row::{Parsed, Row};
use crate::source::{Nesting, for_each_row};

#[derive(Clone, Copy)]
struct Layout {
    read: fn(Row) -> Parsed<Vec<Passage>>,
    /// A data set cites one passage many times. Elsewhere a repeated id is a mistake.
    repeats: bool,
}

impl Layout {
    fn detect(row: &Row) -> Parsed<Self> {
        Ok(match () {
            () if row.has("spans") && row.has("doc_id") => Self { read: multidoc2dial::passages, repeats: false },
            () if row.has("contents") || row.has("text") => Self { read: plain, repeats: false },
            () if row.has("dial_id") => return Err("these are dialogues: the corpus is the file of documents".into()),
            () if row.has("turns") => Self { read: inscit::passages, repeats: true },
            () if row.has("utterances") || row.has("knowledge") => Self { read: faithdial::passages, repeats: true },
            () => return Err("unknown layout: expected passages with `id`, and `contents` or `text`".into()),
        })
    }
}

fn plain(mut row: Row) -> Parsed<Vec<Passage>> {
    let id = row.required(&["id", "_id", "docid"])?;
    let text = match row.optional(&["contents"])? {
        Some(contents) => contents,
        None => titled(&row.optional(&["title"])?.unwrap_or_default(), row.present(&["text", "contents"])?),
    };
    Ok(vec![Passage { id, text }])
}

pub(crate) fn titled(title: &str, text: String) -> String {
    if title.is_empty() { text } else { format!("{title}\n{text}") }
}

/// Streams a corpus. If `visit` refuses a passage, the error names its row.
pub fn for_each_passage(path: &Path, mut visit: impl FnMut(Passage) -> Result<(), String>) -> Result<(), DataError> {
    let (mut layout, mut ids, mut found) = (None, Ids::default(), false);
    let mut cited: HashMap<Fingerprint, Fingerprint> = HashMap::new();
    for_each_row(path, Nesting::Conversations, |value, number| {
        let row = Row::new(value)?;
        let layout = match layout {
            Some(known) => known,
            None => *layout.insert(Layout::detect(&row)?),
        };
        for passage in (layout.read)(row)? {
            let content = layout.repeats.then(|| fingerprint(&passage.text));
            if content.is_none_or(|content| cited.insert(fingerprint(&passage.id), content) != Some(content)) {
                found = true;
                ids.claim(&passage.id, number)?;
                visit(passage)?;
            }
        }
        Ok(())
    })?;
    if found { Ok(()) } else { Err(DataError::in_file(path, "no row holds a passage")) }
}

pub fn read_corpus(path: &Path) -> Result<Vec<Passage>, DataError> {
    let mut passages = Vec::new();
    for_each_passage(path, |passage| {
        passages.push(passage);
        Ok(())
    })?;
    Ok(passages)
}
