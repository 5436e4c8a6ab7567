//! Rubric scores in the layout of the LaMP-QA benchmark's score file.

use serde::Serialize;
use serde_json::{Value, json};

use crate::reward::rubric_score;
use crate::statistics::mean;

/// One question's entry in the score file.
#[derive(Clone, Debug, Serialize)]
pub struct QuestionScore {
    id: String,
    /// The question's score, from 0 to 1.
    pub score: f64,
    /// Each aspect's title and its verdict, from 0 to 2.
    details: Vec<Value>,
}

impl QuestionScore {
    /// A question that got no answer has no verdicts, and scores 0 on every aspect.
    pub fn new(id: &str, aspects: impl Iterator<Item = String>, verdicts: &[f64]) -> Self {
        let mut details = Vec::new();
        for (index, aspect) in aspects.enumerate() {
            let verdict = verdicts.get(index).copied().unwrap_or(0.0);
            details.push(json!({"aspect": aspect, "score": verdict}));
        }
        Self { id: id.to_owned(), score: rubric_score(verdicts), details }
    }
}

/// The whole score file: the mean score, and each question's entry.
pub fn score_file(questions: &[QuestionScore]) -> Value {
    let mean_score = mean(questions.iter().map(|question| question.score));
    json!({"score": mean_score, "per_question_scores": questions})
}
