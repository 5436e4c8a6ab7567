//! LaMP-QA: a question with its asker's profile and a rubric.

use forage_core::example::{Aspect, Example, Passage};
use serde_json::Value;

use super::Format;
use crate::row::{Parsed, Row};

pub(super) const FORMAT: Format = Format { name: "LaMP-QA", marks: &["rubric_aspects", "aspects", "profile"], read };

fn read(mut row: Row) -> Parsed<Example> {
    Ok(Example {
        id: row.required(&["id"])?,
        question: row.required(&["question"])?,
        narrative: row.optional(&["narrative", "details"])?,
        profile: row.list(&["profile"], post)?,
        rubric: row.list(&["rubric_aspects", "aspects"], |value, _| aspect(value))?,
        ..Example::default()
    })
}

fn post(value: Value, index: usize) -> Parsed<Passage> {
    let mut post = Row::new(value)?;
    Ok(Passage { id: post.optional(&["id"])?.unwrap_or_else(|| index.to_string()), text: post.present(&["text"])? })
}

fn aspect(value: Value) -> Parsed<Aspect> {
    let mut aspect = Row::new(value)?;
    Ok(Aspect {
        aspect: aspect.required(&["aspect"])?,
        reason: aspect.optional(&["reason"])?.unwrap_or_default(),
        evidence: aspect.optional(&["evidence"])?.unwrap_or_default(),
    })
}
