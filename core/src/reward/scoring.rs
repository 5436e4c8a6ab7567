//! Computes the value of each reward term for a trajectory, and their weighted sum.

use std::collections::BTreeMap;

use super::term::{Reward, RewardKind};
use crate::example::Example;
use crate::gold::best_gold_rank;
use crate::recipe::Recipe;
use crate::trajectory::{Score, Trajectory};

/// The judge's verdict on an aspect that is well covered.
pub const TOP_VERDICT: f64 = 2.0;

/// What the judge and the remote reward services returned for one answer. The caller fetches it, as core does no I/O.
#[derive(Clone, Debug, Default)]
pub struct Opinions {
    /// The judge's verdict on each aspect of the rubric, from 0 to 2.
    pub verdicts: Vec<f64>,
    /// The value of each `remote` term, by the term's metric name.
    pub remote: BTreeMap<String, f64>,
}

/// The mean verdict, scaled to lie from 0 to 1. It is 0 if there are no verdicts.
pub fn rubric_score(verdicts: &[f64]) -> f64 {
    // `sum` would give −0.0 for no verdicts, and the output files would show the sign.
    let total = verdicts.iter().fold(0.0, |sum, verdict| sum + verdict);
    let highest_total = TOP_VERDICT * verdicts.len().max(1) as f64;
    total / highest_total
}

/// Scores a trajectory on each of the recipe's terms that applies to the example.
pub fn score(recipe: &Recipe, example: &Example, trajectory: &Trajectory, opinions: Opinions) -> Score {
    let mut reward = 0.0;
    let mut parts = BTreeMap::new();
    for term in &recipe.rewards {
        if term.passes_over(example).is_some() {
            continue;
        }
        let value = term_value(term, recipe, example, trajectory, &opinions);
        reward += term.weight * value;
        parts.insert(term.metric(), value);
    }
    Score { reward, parts, verdicts: opinions.verdicts }
}

/// A term's value before weighting. A trajectory with no answer gets 0 on every term.
fn term_value(term: &Reward, recipe: &Recipe, example: &Example, trajectory: &Trajectory, opinions: &Opinions) -> f64 {
    let Some(answer) = &trajectory.answer else {
        return 0.0;
    };
    match term.kind {
        RewardKind::Rubric => rubric_score(&opinions.verdicts),
        RewardKind::AnswerF1 => recipe.f1.best(answer, &example.answers),
        RewardKind::ExactMatch => f64::from(recipe.f1.exact_match(answer, &example.answers)),
        RewardKind::IntentF1 => {
            let rewrite = example.rewrite.as_deref().unwrap_or_default();
            let scores = trajectory.queries.iter().map(|query| recipe.f1.between(query, rewrite));
            scores.fold(0.0, f64::max)
        }
        RewardKind::Hit => {
            let best_rank = best_gold_rank(&trajectory.retrieved, &example.gold_passages);
            f64::from(best_rank.is_some_and(|rank| rank <= term.depth()))
        }
        RewardKind::Format => f64::from(trajectory.well_formed),
        RewardKind::Remote => opinions.remote.get(&term.metric()).copied().unwrap_or_default(),
    }
}
