//! Averages the questions' metrics, over all questions and for each domain.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::question::Measured;
use crate::bootstrap::{interval, mean_of_means};

/// The result of an evaluation.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// The number of questions.
    pub count: usize,
    /// Each metric's mean, over the questions that it applies to.
    #[serde(flatten)]
    pub means: BTreeMap<String, f64>,
    /// The 95% bootstrap interval of each mean, as `[low, high]`.
    pub intervals: BTreeMap<String, [f64; 2]>,
    /// A summary for each domain. It is empty if no question has a domain.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub domains: BTreeMap<String, Summary>,
}

impl Summary {
    /// Summarises the questions as a whole, and by domain if any of them has one.
    pub fn of(questions: &[Measured]) -> Self {
        let all_questions: Vec<&Measured> = questions.iter().collect();
        let mut summary = Self::without_domains(&all_questions);
        if questions.iter().any(|question| question.domain.is_some()) {
            summary.add_domains(questions);
        }
        summary
    }

    fn without_domains(questions: &[&Measured]) -> Self {
        let mut summary = Self { count: questions.len(), ..Self::default() };
        let metrics: BTreeSet<&String> = questions.iter().flat_map(|question| question.values.keys()).collect();
        for metric in metrics {
            summary.add_metric(metric, &[values_of(metric, questions)]);
        }
        summary
    }

    fn add_domains(&mut self, questions: &[Measured]) {
        let mut questions_by_domain: BTreeMap<&str, Vec<&Measured>> = BTreeMap::new();
        for question in questions {
            let domain = question.domain.as_deref().unwrap_or("other");
            questions_by_domain.entry(domain).or_default().push(question);
        }
        let mut rubric_scores_by_domain = Vec::new();
        for (domain, questions) in questions_by_domain {
            rubric_scores_by_domain.push(values_of("rubric", &questions));
            self.domains.insert(domain.to_owned(), Self::without_domains(&questions));
        }
        // LaMP-QA's headline figure gives every domain the same weight, whatever its size.
        self.add_metric("rubric_domain_mean", &rubric_scores_by_domain);
    }

    /// Records the mean of the strata's means and its interval, unless there are no values.
    fn add_metric(&mut self, metric: &str, strata: &[Vec<f64>]) {
        if let Some(mean) = mean_of_means(strata) {
            self.means.insert(metric.to_owned(), mean);
        }
        if let Some(interval) = interval(strata) {
            self.intervals.insert(metric.to_owned(), interval);
        }
    }
}

/// The metric's value for each question that has it.
fn values_of(metric: &str, questions: &[&Measured]) -> Vec<f64> {
    questions.iter().filter_map(|question| question.values.get(metric).copied()).collect()
}
