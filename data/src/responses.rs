//! LaMP-QA's files of responses and of scores. The layout of the responses serves every data set.

use std::collections::BTreeMap;
use std::path::Path;

use forage_core::evaluation::Response;
use serde_json::{Value, json};

use crate::DataError;
use crate::ids::Ids;
use crate::row::{Parsed, Row, text};
use crate::source::{Nesting, for_each_row};

/// Reads `{id: [{output}]}`, `{id: text}`, or rows of `{id, output}`.
pub fn read_responses(path: &Path) -> Result<BTreeMap<String, Response>, DataError> {
    let (mut responses, mut ids) = (BTreeMap::new(), Ids::default());
    for_each_row(path, Nesting::ById, |value, number| {
        let mut row = Row::new(value)?;
        let id = row.required(&["id"])?;
        ids.claim(&id, number)?;
        let entry = if row.has("entry") { entry(row.take(&["entry"])?.map(|(_, entry)| entry)) } else { Ok(row) };
        let response = entry.and_then(response).map_err(|cause| format!("id {id:?}: {cause}"))?;
        responses.insert(id, response);
        Ok(())
    })?;
    Ok(responses)
}

fn entry(value: Option<Value>) -> Parsed<Row> {
    match value.unwrap_or_default() {
        Value::Array(list) if list.len() > 1 => Err(format!("it has {} responses, and only one can count", list.len())),
        Value::Array(mut list) => entry(list.pop()),
        object @ Value::Object(_) => Row::new(object),
        output => Row::new(json!({"output": output})),
    }
}

fn response(mut row: Row) -> Parsed<Response> {
    let searches = |row: &mut Row| row.list(&["retrieved"], |ids, _| Row::new(json!({"ids": ids}))?.texts(&["ids"]));
    Ok(Response {
        output: row.present(&["output", "answer", "response"])?,
        queries: row.has_list("queries").then(|| row.list(&["queries"], |query, _| text(query))).transpose()?,
        retrieved: row.has_list("retrieved").then(|| searches(&mut row)).transpose()?,
        well_formed: row
            .take(&["well_formed"])?
            .map(|(_, value)| value.as_bool().ok_or("`well_formed` must be true or false"))
            .transpose()?,
    })
}

/// Each question's rubric score, from `{per_question_scores: [{id, score}]}`.
pub fn read_scores(path: &Path) -> Result<BTreeMap<String, f64>, DataError> {
    let (mut scores, mut ids) = (BTreeMap::new(), Ids::default());
    for_each_row(path, Nesting::Conversations, |value, number| {
        let questions = Row::new(value)?.rows(&["per_question_scores"], |mut question, _| {
            let score = question.required(&["score"])?.trim().parse().ok().filter(|score| (0.0..=1.0).contains(score));
            Ok((question.required(&["id"])?, score.ok_or("`score` must be a number from 0 to 1")?))
        })?;
        if questions.is_empty() {
            return Err("`per_question_scores` is missing or empty".into());
        }
        questions.iter().try_for_each(|(id, _)| ids.claim(id, number))?;
        scores.extend(questions);
        Ok(())
    })?;
    Ok(scores)
}
