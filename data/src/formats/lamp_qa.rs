//! LaMP-QA's rows, a question with its asker's profile and a rubric, and Forage's own, which extend them.

use forage_core::example::{Aspect, Example, Passage, Utterance};
use serde_json::Value;

use super::role;
use crate::row::{Parsed, Row};

/// A row names only its forum, and results are reported by these three domains.
const DOMAINS: [(&str, &str); 3] = [
    ("Art_and_Entertainment", "anime boardgames gaming literature movies music musicfans rpg scifi sound"),
    (
        "Lifestyle_and_Personal_Development",
        "bicycles cooking diy fitness freelancing gardening health lifehacks martialarts outdoors parenting pets \
         sports sustainability travel woodworking workplace writers",
    ),
    (
        "Society_and_Culture",
        "academia buddhism christianity english expatriates genealogy hermeneutics hinduism history interpersonal \
         islam judaism law linguistics money philosophy politics skeptics vegetarianism",
    ),
];

pub(super) fn read(mut row: Row) -> Parsed<Example> {
    Ok(Example {
        id: row.required(&["id"])?,
        question: row.required(&["question"])?,
        history: row.rows(&["history"], |row, _| utterance(row))?,
        answers: row.texts(&["answers", "golden_answers", "answer"])?,
        rewrite: row.optional(&["rewrite"])?,
        gold_passages: row.texts(&["gold_passages"])?,
        profile: row.list(&["profile"], post)?,
        narrative: row.optional(&["narrative", "details"])?,
        rubric: row.rows(&["rubric_aspects", "aspects", "rubric"], |row, _| aspect(row))?,
        domain: row.optional(&["domain", "category"])?.map(domain),
        rewrite_model: row.optional(&["rewrite_model"])?,
    })
}

fn domain(category: String) -> String {
    let known = DOMAINS.iter().find(|(_, forums)| forums.split(' ').any(|forum| forum == category));
    known.map_or(category, |(domain, _)| (*domain).to_owned())
}

fn utterance(mut row: Row) -> Parsed<Utterance> {
    Ok(Utterance { role: role(&row.required(&["role"])?)?, text: row.present(&["text", "content"])? })
}

fn post(value: Value, index: usize) -> Parsed<Passage> {
    if let Value::String(text) = value {
        return Ok(Passage { id: index.to_string(), text });
    }
    let mut post = Row::new(value)?;
    Ok(Passage { id: post.optional(&["id"])?.unwrap_or_else(|| index.to_string()), text: post.present(&["text"])? })
}

fn aspect(mut row: Row) -> Parsed<Aspect> {
    Ok(Aspect {
        aspect: row.required(&["aspect"])?,
        reason: row.optional(&["reason"])?.unwrap_or_default(),
        evidence: row.texts(&["evidence"])?.join(" "),
    })
}
