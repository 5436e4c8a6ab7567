//! Reads the rows that Search-R1 and ChatR1 train on. A row is a finished prompt, and the ground truth for its reward.

use forage_core::example::{Example, Role, Utterance};

use super::common::{Conversation, parse_role};
use crate::error::ParseResult;
use crate::row::Row;

/// The most words in a label such as "Question:".
const MAX_LABEL_WORDS: usize = 3;

/// The contents of `reward_model.ground_truth`.
struct GroundTruth {
    answers: Vec<String>,
    rewrite: Option<String>,
    gold_passages: Vec<String>,
}

pub(super) fn read_example(mut row: Row, row_number: usize) -> ParseResult<Example> {
    let data_source = row.optional_text(&["data_source"])?;
    let mut id = row.optional_text(&["id"])?.unwrap_or_else(|| row_number.to_string());
    // A merged file numbers each source's rows from 0, so an id is unique only together with its source.
    if let Some(data_source) = &data_source {
        id = format!("{data_source}_{id}");
    }

    let Conversation { history, question } = read_prompt(&mut row)?;
    let GroundTruth { mut answers, rewrite, gold_passages } =
        row.object("reward_model", |mut reward_model| reward_model.object("ground_truth", read_ground_truth))?;
    if answers.is_empty() {
        answers = row.texts(&["golden_answers"])?;
    }
    Ok(Example { id, question, history, answers, rewrite, gold_passages, domain: data_source, ..Example::default() })
}

fn read_ground_truth(mut truth: Row) -> ParseResult<GroundTruth> {
    Ok(GroundTruth {
        answers: truth.texts(&["target"])?,
        rewrite: truth.texts(&["rewrite"])?.into_iter().next(),
        gold_passages: truth.texts(&["doc"])?,
    })
}

/// Recovers the history and the question from the messages in `prompt`, and from the `question` field if there is one.
fn read_prompt(row: &mut Row) -> ParseResult<Conversation> {
    let messages = row.objects(&["prompt"], read_message)?;
    let mut history: Vec<Utterance> = messages.into_iter().flatten().collect();
    let last_user_message = history.pop_if(|utterance| utterance.role == Role::User);
    let request = match &last_user_message {
        Some(message) => without_instructions(&message.text),
        None => "",
    };

    let Some(question) = row.optional_text(&["question"])? else {
        if request.is_empty() {
            return Err("`question` is missing, and `prompt` does not end with one".into());
        }
        return Ok(Conversation { history, question: request.to_owned() });
    };

    // Any text before the question in the last message is the conversation so far.
    if let Some(question_start) = request.rfind(question.trim()) {
        let earlier_turns = without_trailing_label(&request[..question_start]);
        if !earlier_turns.is_empty() {
            history.push(Utterance { role: Role::User, text: earlier_turns.to_owned() });
        }
    }
    Ok(Conversation { history, question })
}

/// Returns `None` for a system message, which holds only instructions.
fn read_message(mut row: Row) -> ParseResult<Option<Utterance>> {
    let role_name = row.required_text(&["role"])?;
    let text = row.text_or_blank(&["content"])?;
    if role_name.eq_ignore_ascii_case("system") {
        return Ok(None);
    }
    Ok(Some(Utterance { role: parse_role(&role_name)?, text }))
}

/// Removes Search-R1's instructions from the start of a message, because Forage writes instructions of its own.
fn without_instructions(message: &str) -> &str {
    // The instructions end with an example: "For example, <answer> Beijing </answer>. Question: ..."
    let rest = match message.rsplit_once("</answer>") {
        Some((_, after_example)) => after_example.trim_start_matches('.'),
        None => message,
    };
    // "Question:" is the template's label only if nothing but instructions stands before it.
    if let Some((before, question)) = rest.split_once("Question:")
        && (before.trim().is_empty() || before.contains("<search>"))
    {
        return question.trim();
    }
    rest.trim()
}

/// Removes the last line if it is a short label, such as "Question:".
fn without_trailing_label(text: &str) -> &str {
    let text = text.trim();
    let (earlier_lines, last_line) = text.rsplit_once('\n').unwrap_or(("", text));
    let is_label = last_line.ends_with(':') && last_line.split_whitespace().count() <= MAX_LABEL_WORDS;
    if is_label { earlier_lines.trim() } else { text }
}
