//! The input and the output of every back end.

use forage_core::example::Aspect;

use crate::error::JudgeError;

/// A question, what a good answer to it covers, and the responses to grade. The judge never sees the user's profile.
pub(crate) struct Case {
    pub question: String,
    /// The asker's own account of what they need.
    pub narrative: Option<String>,
    pub rubric: Vec<Aspect>,
    pub responses: Vec<String>,
}

/// One response's verdicts, in the order of the rubric's aspects.
pub(crate) type Verdicts = Vec<f64>;

/// For each response, its verdicts or the reason why it has none.
pub(crate) type Grades = Vec<Result<Verdicts, JudgeError>>;
