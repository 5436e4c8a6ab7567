//! The papers' metrics: each question's values, and their means with intervals.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::bootstrap::{interval, mean_of_means};
use crate::example::{Example, is_gold};
use crate::metrics::mean;
use crate::recipe::Recipe;
use crate::reward::rubric_score;
use crate::trajectory::{Group, Trajectory};

/// An answer, with what is known of how it came about. Another system's file may hold the output alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Response {
    /// Empty for no answer.
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queries: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retrieved: Option<Vec<Vec<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub well_formed: Option<bool>,
}

impl From<&Trajectory> for Response {
    fn from(trajectory: &Trajectory) -> Self {
        Self {
            output: trajectory.answer.clone().unwrap_or_default(),
            queries: Some(trajectory.queries.clone()),
            retrieved: Some(trajectory.retrieved.clone()),
            well_formed: Some(trajectory.well_formed),
        }
    }
}

/// An entry of LaMP-QA's score file.
#[derive(Clone, Debug, Serialize)]
pub struct QuestionScore {
    id: String,
    /// From 0 to 1, where each aspect's is from 0 to 2.
    pub score: f64,
    details: Vec<Value>,
}

impl QuestionScore {
    /// No answer has no verdicts, and scores 0 on every aspect.
    pub fn new(id: &str, aspects: impl Iterator<Item = String>, verdicts: &[f64]) -> Self {
        let detail = |(index, aspect)| json!({"aspect": aspect, "score": verdicts.get(index).unwrap_or(&0.0)});
        Self { id: id.to_owned(), score: rubric_score(verdicts), details: aspects.enumerate().map(detail).collect() }
    }
}

pub fn score_file(questions: &[QuestionScore]) -> Value {
    json!({"score": mean(questions.iter().map(|question| question.score)), "per_question_scores": questions})
}

/// The best rank, from 1, that any search gave a gold passage.
pub fn best_gold_rank(retrieved: &[Vec<String>], gold: &[String]) -> Option<usize> {
    let rank = |ids: &Vec<String>| Some(ids.iter().position(|id| gold.iter().any(|gold| is_gold(id, gold)))? + 1);
    retrieved.iter().filter_map(rank).min()
}

/// One question's value of each metric that applies to it.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub domain: Option<String>,
    pub values: BTreeMap<String, f64>,
}

impl Measured {
    /// The metrics that need no model.
    pub fn new(recipe: &Recipe, example: &Example, response: &Response) -> Self {
        let mut measured = Self { domain: example.domain.clone(), values: BTreeMap::new() };
        if !example.answers.is_empty() {
            measured.set("f1", recipe.f1.best(&response.output, &example.answers));
            measured.set("exact_match", recipe.f1.exact_match(&response.output, &example.answers).into());
        }
        if let Some(retrieved) = response.retrieved.as_ref().filter(|_| !example.gold_passages.is_empty()) {
            measured.add_searches(retrieved, &example.gold_passages, recipe.retrieval.top_k);
        }
        if let Some(searches) = response.queries.as_ref().map(Vec::len).or(response.retrieved.as_ref().map(Vec::len)) {
            measured.set("searches_mean", searches as f64);
        }
        if let Some(well_formed) = response.well_formed {
            measured.set("well_formed_rate", well_formed.into());
        }
        measured
    }

    pub fn add_searches(&mut self, retrieved: &[Vec<String>], gold: &[String], k: usize) {
        let in_top_k = |gold| best_gold_rank(retrieved, std::slice::from_ref(gold)).is_some_and(|rank| rank <= k);
        let found = gold.iter().filter(|&gold| in_top_k(gold)).count();
        self.set("mrr", best_gold_rank(retrieved, gold).map_or(0.0, |rank| 1.0 / rank as f64));
        self.set(&format!("recall_at_{k}"), found as f64 / gold.len() as f64);
        self.set(&format!("hit_at_{k}"), (found > 0).into());
    }

    /// What the actor measured, with the reward and its terms. `None` if the answer could not be scored.
    pub fn of_episode(group: &Group, trajectory: &Trajectory) -> Option<Self> {
        let score = trajectory.score.as_ref()?;
        let mut measured = Self { domain: group.domain.clone(), values: trajectory.metrics.clone() };
        measured.values.extend(score.parts.clone());
        measured.set("reward_mean", score.reward);
        Some(measured)
    }

    pub fn set(&mut self, metric: &str, value: f64) {
        self.values.insert(metric.to_owned(), value);
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub count: usize,
    /// Over the questions that each metric applies to.
    #[serde(flatten)]
    pub means: BTreeMap<String, f64>,
    /// 95%, by bootstrap.
    pub intervals: BTreeMap<String, [f64; 2]>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub domains: BTreeMap<String, Summary>,
}

impl Summary {
    pub fn of(questions: &[Measured]) -> Self {
        let mut summary = Self::pooled(&questions.iter().collect::<Vec<_>>());
        if questions.iter().all(|question| question.domain.is_none()) {
            return summary;
        }
        let mut domains: BTreeMap<&str, Vec<&Measured>> = BTreeMap::new();
        for question in questions {
            domains.entry(question.domain.as_deref().unwrap_or("other")).or_default().push(question);
        }
        // LaMP-QA's headline figure weighs its domains equally.
        summary.add("rubric_domain_mean", &domains.values().map(|own| column(own, "rubric")).collect::<Vec<_>>());
        summary.domains = domains.into_iter().map(|(domain, own)| (domain.to_owned(), Self::pooled(&own))).collect();
        summary
    }

    fn pooled(questions: &[&Measured]) -> Self {
        let mut summary = Self { count: questions.len(), ..Self::default() };
        for metric in questions.iter().flat_map(|question| question.values.keys()) {
            if !summary.means.contains_key(metric) {
                summary.add(metric, &[column(questions, metric)]);
            }
        }
        summary
    }

    fn add(&mut self, metric: &str, strata: &[Vec<f64>]) {
        self.means.extend(mean_of_means(strata).map(|mean| (metric.to_owned(), mean)));
        self.intervals.extend(interval(strata).map(|interval| (metric.to_owned(), interval)));
    }
}

fn column(questions: &[&Measured], metric: &str) -> Vec<f64> {
    questions.iter().filter_map(|question| question.values.get(metric).copied()).collect()
}
