//! The layouts of data sets. A file's first row decides which it has.

pub(crate) mod faithdial;
pub(crate) mod inscit;
mod lamp_qa;
pub(crate) mod multidoc2dial;
mod qrecc;
mod search_r1;

use std::path::Path;

use forage_core::example::{Example, Role, Utterance};

use crate::DataError;
use crate::ids::Ids;
use crate::row::{Parsed, Row, text};
use crate::source::{Nesting, for_each_row};

enum Format {
    /// Also Forage's own, which has more fields under the same names.
    LampQa,
    /// Also TopiOCQA, likewise.
    Qrecc,
    Inscit,
    MultiDoc2Dial,
    FaithDial(Box<faithdial::Reader>),
    SearchR1,
}

impl Format {
    fn detect(row: &Row) -> Parsed<Self> {
        let has_any = |keys: &[&str]| keys.iter().any(|key| row.has(key));
        Ok(match () {
            () if has_any(&["Conversation_no", "Turn_no"]) => Self::Qrecc,
            () if row.has("reward_model") => Self::SearchR1,
            () if row.has("question") => Self::LampQa,
            () if row.has("dial_id") => Self::MultiDoc2Dial,
            () if row.has("turns") => Self::Inscit,
            () if has_any(&["utterances", "history"]) => Self::FaithDial(Box::default()),
            () if has_any(&["rubric_aspects", "aspects", "profile"]) => Self::LampQa,
            () if has_any(&["contents", "text", "spans"]) => return Err("this is a corpus, not a data set".into()),
            () => {
                let known = "LaMP-QA, QReCC, TopiOCQA, INSCIT, MultiDoc2Dial, FaithDial, Search-R1";
                return Err(format!("unknown layout: expected {known}, or rows with `id` and `question`"));
            }
        })
    }

    /// A row may hold a whole conversation.
    fn read(&mut self, row: Row, number: usize) -> Parsed<Vec<Example>> {
        match self {
            Self::LampQa => Ok(vec![lamp_qa::read(row)?]),
            Self::Qrecc => Ok(vec![qrecc::read(row)?]),
            Self::SearchR1 => Ok(vec![search_r1::read(row, number)?]),
            Self::Inscit => inscit::read(row, number),
            Self::MultiDoc2Dial => multidoc2dial::read(row),
            Self::FaithDial(reader) => reader.read(row),
        }
    }
}

/// Streams a data set. If `visit` refuses an example, the error names its row.
pub fn for_each_example(path: &Path, mut visit: impl FnMut(Example) -> Result<(), String>) -> Result<(), DataError> {
    let (mut format, mut ids, mut found) = (None, Ids::default(), false);
    for_each_row(path, Nesting::Conversations, |value, number| {
        let row = Row::new(value)?;
        let format = match &mut format {
            Some(known) => known,
            None => format.insert(Format::detect(&row)?),
        };
        format.read(row, number)?.into_iter().try_for_each(|example| {
            found = true;
            ids.claim(&example.id, number)?;
            visit(example)
        })
    })?;
    if found { Ok(()) } else { Err(DataError::in_file(path, "no row holds a question")) }
}

pub fn read_examples(path: &Path) -> Result<Vec<Example>, DataError> {
    let mut examples = Vec::new();
    for_each_example(path, |example| {
        examples.push(example);
        Ok(())
    })?;
    Ok(examples)
}

/// Utterances that alternate, of which the assistant's is the last.
fn alternating(texts: Vec<String>) -> Vec<Utterance> {
    let roles = [Role::User, Role::Assistant].into_iter().cycle().skip(texts.len() % 2);
    texts.into_iter().zip(roles).map(|(text, role)| Utterance { role, text }).collect()
}

/// The history and the question, from a list that ends with the question.
fn conversation_so_far(row: &mut Row, key: &str) -> Parsed<(Vec<Utterance>, String)> {
    let mut texts = row.list(&[key], |value, _| text(value))?;
    let question = texts.pop().filter(|question| !question.trim().is_empty());
    Ok((alternating(texts), question.ok_or_else(|| format!("`{key}` must end with the question"))?))
}

fn role(name: &str) -> Parsed<Role> {
    match name.trim().to_lowercase().as_str() {
        "user" => Ok(Role::User),
        "assistant" | "agent" => Ok(Role::Assistant),
        _ => Err(format!("`role` is {name:?}, but must be user, assistant or agent")),
    }
}

/// Without repeats, in the order of first appearance.
fn distinct(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    texts.into_iter().filter(|text| seen.insert(text.clone())).collect()
}
