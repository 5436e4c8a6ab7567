//! MultiDoc2Dial: dialogues whose turns cite spans, and documents whose sections are the passages.

use forage_core::example::{Example, Passage, Role, Utterance, spans_id};

use super::{distinct, role};
use crate::corpus::titled;
use crate::row::{Parsed, Row};

struct Turn {
    id: String,
    utterance: Utterance,
    spans: Vec<String>,
}

/// Roles need not alternate: an example is a user's turn that an agent's follows.
pub(super) fn read(mut row: Row) -> Parsed<Vec<Example>> {
    let (dialogue, domain) = (row.required(&["dial_id"])?, row.optional(&["domain"])?);
    if !row.has("turns") {
        return Err("`turns` is missing".into());
    }
    let turns = row.rows(&["turns"], turn)?;
    let answered = turns
        .windows(2)
        .enumerate()
        .filter(|(_, pair)| pair[0].utterance.role == Role::User && pair[1].utterance.role == Role::Assistant);
    let examples = answered.map(|(index, pair)| Example {
        id: format!("{dialogue}_{}", pair[0].id),
        question: pair[0].utterance.text.clone(),
        history: turns[..index].iter().map(|turn| turn.utterance.clone()).collect(),
        answers: Some(pair[1].utterance.text.clone()).filter(|text| !text.trim().is_empty()).into_iter().collect(),
        gold_passages: pair[1].spans.clone(),
        domain: domain.clone(),
        ..Example::default()
    });
    Ok(examples.collect())
}

fn turn(mut row: Row, index: usize) -> Parsed<Turn> {
    let span = |mut cited: Row, _| Ok(spans_id(&cited.required(&["doc_id"])?, &[cited.required(&["id_sp"])?]));
    Ok(Turn {
        id: row.optional(&["turn_id"])?.unwrap_or_else(|| (index + 1).to_string()),
        utterance: Utterance { role: role(&row.required(&["role"])?)?, text: row.present(&["utterance"])? },
        spans: distinct(row.rows(&["references"], span)?),
    })
}

struct Span {
    id: String,
    section: String,
    heading: Option<String>,
    text: String,
    section_text: Option<String>,
}

/// A document's sections. Each id lists the section's spans, so that a cited span finds it without this file.
pub(crate) fn passages(mut row: Row) -> Parsed<Vec<Passage>> {
    let (document, title) = (row.required(&["doc_id"])?, row.optional(&["title"])?);
    let mut spans = if row.has_list("spans") {
        row.rows(&["spans"], |row, _| span(row, None))?
    } else {
        row.within("spans", |spans| spans.into_entries().map(|(id, value)| span(Row::new(value)?, Some(id))).collect())?
    };
    // A tool that sorts keys puts span 10 before span 2.
    spans.sort_by(|left, right| (left.id.len(), &left.id).cmp(&(right.id.len(), &right.id)));
    let sections = distinct(spans.iter().map(|span| span.section.clone())).into_iter().map(|section| {
        let own: Vec<&Span> = spans.iter().filter(|span| span.section == section).collect();
        let joined = || own.iter().map(|span| span.text.as_str()).collect::<String>();
        let headings = distinct(title.iter().chain(&own[0].heading).cloned()).join(" / ");
        Passage {
            id: spans_id(&document, &own.iter().map(|span| span.id.clone()).collect::<Vec<_>>()),
            text: titled(&headings, own[0].section_text.clone().unwrap_or_else(joined)),
        }
    });
    Some(sections.collect::<Vec<_>>())
        .filter(|sections| !sections.is_empty())
        .ok_or("`spans` is missing or empty".into())
}

fn span(mut row: Row, key: Option<String>) -> Parsed<Span> {
    Ok(Span {
        id: row.optional(&["id_sp"])?.or(key).ok_or("`id_sp` is missing")?,
        section: row.required(&["id_sec"])?,
        heading: row.optional(&["title"])?,
        text: row.optional(&["text_sp"])?.unwrap_or_default(),
        section_text: row.optional(&["text_sec"])?,
    })
}
