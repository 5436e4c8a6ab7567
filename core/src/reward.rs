//! A trajectory's reward: a weighted sum of terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::evaluation::best_gold_rank;
use crate::example::Example;
use crate::recipe::Recipe;
use crate::trajectory::{Score, Trajectory};

/// The judge's verdict on an aspect that is well covered.
pub const TOP_VERDICT: f64 = 2.0;
const DEFAULT_HIT_DEPTH: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reward {
    pub kind: RewardKind,
    #[serde(default = "full_weight")]
    pub weight: f64,
    /// For `hit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub k: Option<usize>,
    /// This and `url` are for `remote`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

fn full_weight() -> f64 {
    1.0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RewardKind {
    Rubric,
    AnswerF1,
    ExactMatch,
    IntentF1,
    Hit,
    Format,
    Remote,
}

impl Reward {
    pub fn new(kind: RewardKind, weight: f64) -> Self {
        Self { kind, weight, k: None, name: None, url: None }
    }

    /// How far down each search's results a hit may be.
    pub fn depth(&self) -> usize {
        self.k.unwrap_or(DEFAULT_HIT_DEPTH)
    }

    /// The term's name in the output files.
    pub fn metric(&self) -> String {
        match self.kind {
            RewardKind::Rubric => "rubric".into(),
            RewardKind::AnswerF1 => "f1".into(),
            RewardKind::ExactMatch => "exact_match".into(),
            RewardKind::IntentF1 => "intent_f1".into(),
            RewardKind::Hit => format!("hit_at_{}", self.depth()),
            RewardKind::Format => "format".into(),
            RewardKind::Remote => format!("remote_{}", self.name.as_deref().unwrap_or_default()),
        }
    }

    /// Why `example` cannot be scored at all, if so.
    pub fn rules_out(&self, example: &Example) -> Option<&'static str> {
        match self.kind {
            RewardKind::Rubric if example.rubric.is_empty() => Some("an empty rubric"),
            RewardKind::AnswerF1 | RewardKind::ExactMatch if example.answers.is_empty() => Some("no reference answer"),
            _ => None,
        }
    }

    /// Why `example` is scored without this term, if so.
    pub fn passes_over(&self, example: &Example) -> Option<&'static str> {
        match self.kind {
            RewardKind::IntentF1 if example.rewrite.is_none() => Some("no rewrite"),
            RewardKind::Hit if example.gold_passages.is_empty() => Some("no gold passage"),
            _ => None,
        }
    }
}

/// What other services made of a trajectory's answer.
#[derive(Clone, Debug, Default)]
pub struct Opinions {
    pub verdicts: Vec<f64>,
    /// By metric name.
    pub remote: BTreeMap<String, f64>,
}

/// From 0 to 1.
pub fn rubric_score(verdicts: &[f64]) -> f64 {
    verdicts.iter().fold(0.0, |sum, verdict| sum + verdict) / (TOP_VERDICT * verdicts.len().max(1) as f64)
}

/// No answer means 0 on every term.
pub fn score(recipe: &Recipe, example: &Example, trajectory: &Trajectory, opinions: Opinions) -> Score {
    let value = |term: &Reward, answer: &str| match term.kind {
        RewardKind::Rubric => rubric_score(&opinions.verdicts),
        RewardKind::AnswerF1 => recipe.f1.best(answer, &example.answers),
        RewardKind::ExactMatch => recipe.f1.exact_match(answer, &example.answers).into(),
        RewardKind::IntentF1 => {
            let rewrite = example.rewrite.as_deref().unwrap_or_default();
            trajectory.queries.iter().map(|query| recipe.f1.between(query, rewrite)).fold(0.0, f64::max)
        }
        RewardKind::Hit => best_gold_rank(&trajectory.retrieved, &example.gold_passages)
            .is_some_and(|rank| rank <= term.depth())
            .into(),
        RewardKind::Format => trajectory.well_formed.into(),
        RewardKind::Remote => opinions.remote.get(&term.metric()).copied().unwrap_or_default(),
    };
    let mut score = Score::default();
    for term in recipe.rewards.iter().filter(|term| term.passes_over(example).is_none()) {
        let value = trajectory.answer.as_deref().map_or(0.0, |answer| value(term, answer));
        score.reward += term.weight * value;
        score.parts.insert(term.metric(), value);
    }
    Score { verdicts: opinions.verdicts, ..score }
}
