//! Evaluation metrics: each question's values, and their means with confidence intervals.

mod lamp_qa;
mod question;
mod summary;

pub use self::lamp_qa::{QuestionScore, score_file};
pub use self::question::{Measured, Response};
pub use self::summary::Summary;
pub use crate::gold::best_gold_rank;
