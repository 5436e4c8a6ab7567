//! The rows that Search-R1 and ChatR1 train on: a finished prompt, and the ground truth for its reward.

use forage_core::example::{Example, Role, Utterance};

use super::role;
use crate::row::{Parsed, Row};

/// The most words in a label such as "Question:".
const LABEL_WORDS: usize = 3;

pub(super) fn read(mut row: Row, number: usize) -> Parsed<Example> {
    let domain = row.optional(&["data_source"])?;
    // Merged files number each source's rows from 0, so the source is part of the id.
    let id = row.optional(&["id"])?.unwrap_or_else(|| number.to_string());
    let id = domain.as_ref().map_or(id.clone(), |source| format!("{source}_{id}"));

    let mut history: Vec<Utterance> = row.rows(&["prompt"], |row, _| message(row))?.into_iter().flatten().collect();
    let last = history.pop_if(|utterance| utterance.role == Role::User).map(|utterance| utterance.text);
    let asked = without_instructions(last.as_deref().unwrap_or_default());
    let question = match row.optional(&["question"])? {
        Some(question) => {
            let earlier = asked.rfind(question.trim()).map(|start| without_last_label(&asked[..start]));
            history.extend(
                earlier.filter(|text| !text.is_empty()).map(|text| Utterance { role: Role::User, text: text.into() }),
            );
            question
        }
        None if asked.is_empty() => return Err("`question` is missing, and `prompt` does not end with one".into()),
        None => asked.to_owned(),
    };

    let mut example = row.within("reward_model", |mut reward| reward.within("ground_truth", ground_truth))?;
    if example.answers.is_empty() {
        example.answers = row.texts(&["golden_answers"])?;
    }
    Ok(Example { id, question, history, domain, ..example })
}

fn ground_truth(mut truth: Row) -> Parsed<Example> {
    Ok(Example {
        answers: truth.texts(&["target"])?,
        rewrite: truth.texts(&["rewrite"])?.into_iter().next(),
        gold_passages: truth.texts(&["doc"])?,
        ..Example::default()
    })
}

/// `None` for a system message, which only holds instructions.
fn message(mut row: Row) -> Parsed<Option<Utterance>> {
    let (name, text) = (row.required(&["role"])?, row.present(&["content"])?);
    if name.eq_ignore_ascii_case("system") { Ok(None) } else { Ok(Some(Utterance { role: role(&name)?, text })) }
}

/// Forage writes instructions of its own. Theirs end with an example of an answer in its tags.
fn without_instructions(prompt: &str) -> &str {
    let rest = prompt.rsplit_once("</answer>").map_or(prompt, |(_, rest)| rest.trim_start_matches('.'));
    match rest.split_once("Question:") {
        Some((before, question)) if before.trim().is_empty() || before.contains("<search>") => question.trim(),
        _ => rest.trim(),
    }
}

/// What a prompt says before its question is the conversation so far, less the question's label.
fn without_last_label(text: &str) -> &str {
    let text = text.trim();
    let (earlier, last_line) = text.rsplit_once('\n').unwrap_or(("", text));
    let is_label = last_line.ends_with(':') && last_line.split_whitespace().count() <= LABEL_WORDS;
    if is_label { earlier.trim() } else { text }
}
