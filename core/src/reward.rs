//! A trajectory's reward: a weighted sum of terms.

use serde::{Deserialize, Serialize};

use crate::example::Example;
use crate::recipe::Recipe;
use crate::trajectory::{Score, Trajectory};

/// The judge's verdict on an aspect that is well covered.
pub const TOP_VERDICT: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reward {
    pub kind: RewardKind,
    #[serde(default = "full_weight")]
    pub weight: f64,
}

fn full_weight() -> f64 {
    1.0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RewardKind {
    Rubric,
    AnswerF1,
    IntentF1,
}

impl RewardKind {
    /// The term's name in the output files.
    pub fn metric(self) -> &'static str {
        match self {
            Self::Rubric => "rubric",
            Self::AnswerF1 => "f1",
            Self::IntentF1 => "intent_f1",
        }
    }

    /// Why `example` cannot be scored at all, if so.
    pub fn lacks(self, example: &Example) -> Option<&'static str> {
        match self {
            Self::Rubric if example.rubric.is_empty() => Some("an empty rubric"),
            Self::AnswerF1 if example.answers.is_empty() => Some("no reference answer"),
            _ => None,
        }
    }
}

/// Scores a trajectory, given the judge's `verdicts` on its answer. No answer means 0 on every term.
pub fn score(recipe: &Recipe, example: &Example, trajectory: &Trajectory, verdicts: Vec<f64>) -> Score {
    let mut score = Score::default();
    for term in &recipe.rewards {
        let value = match (term.kind, &trajectory.answer, &example.rewrite) {
            (RewardKind::IntentF1, _, None) => continue,
            (_, None, _) => 0.0,
            (RewardKind::Rubric, ..) => verdicts.iter().sum::<f64>() / (TOP_VERDICT * verdicts.len().max(1) as f64),
            (RewardKind::AnswerF1, Some(answer), _) => recipe.f1.best(answer, &example.answers),
            (RewardKind::IntentF1, _, Some(rewrite)) => {
                trajectory.queries.iter().map(|query| recipe.f1.between(query, rewrite)).fold(0.0, f64::max)
            }
        };
        score.reward += term.weight * value;
        score.parts.insert(term.kind.metric().to_owned(), value);
    }
    Score { verdicts, ..score }
}
