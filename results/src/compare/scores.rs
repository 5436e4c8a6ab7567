//! Reads finished runs' held-out scores, and estimates the means and paired differences that the table shows.
//!
//! The unit of every estimate is the question. A question's score is first averaged over the seeds, and the confidence
//! intervals come from resampling the questions.

use std::collections::BTreeMap;
use std::path::Path;

use forage_common::failure::Failure;
use forage_core::bootstrap::{interval, mean_of_means};
use forage_core::metrics::mean;
use serde::Deserialize;

use super::metrics::Metric;
use super::plan::{Cell, Plan, Run};
use crate::jsonl::for_each_line;

/// A line of the table.
pub struct Line {
    /// The line's cell. For an average over the data sets, it is the cell of the first data set.
    pub cell: Cell,
    /// Whether the line is an average over the data sets.
    pub is_average: bool,
    /// The seeds whose runs the line covers. It is empty if none has finished.
    pub seeds: Vec<u64>,
    /// A score for each of the comparison's metrics, in their order.
    pub scores: Vec<Score>,
}

/// One metric on one line. An estimate is `None` if one of the line's data sets has no question to base it on.
pub struct Score {
    /// The metric at the last step.
    pub value: Option<Estimate>,
    /// The metric at the last step minus the baseline method's, paired by question.
    pub versus_baseline: Option<Estimate>,
    /// The metric at the last step minus the metric at step 0, paired by question.
    pub since_start: Option<Estimate>,
}

/// A mean over questions, with the bounds of its 95% bootstrap interval.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub questions: usize,
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// `data_sets` has a value for each question of each data set. The data sets weigh the same, whatever their sizes.
    fn of(data_sets: &[Vec<f64>]) -> Option<Self> {
        if data_sets.iter().any(Vec::is_empty) {
            return None;
        }
        let questions = data_sets.iter().map(Vec::len).sum();
        let mean = mean_of_means(data_sets)?;
        let [low, high] = interval(data_sets)?;
        Some(Self { questions, mean, low, high })
    }
}

/// Computes the table's lines from the `finished` runs in the comparison's folder `out`.
///
/// Each cell has a line, and the averages over the data sets follow. With `per_seed`, each seed has lines of its own.
pub fn lines(plan: &Plan, out: &Path, finished: &[usize], per_seed: bool) -> Result<Vec<Line>, Failure> {
    let mut runs = Vec::new();
    for &index in finished {
        runs.push(FinishedRun::read(&plan.runs[index], out)?);
    }

    let mut lines = Vec::new();
    for cells in cells_of_each_line(plan) {
        let seeds = seeds_finished_in_all(&cells, &runs);
        if per_seed && !seeds.is_empty() {
            for seed in seeds {
                lines.push(line(plan, &runs, &cells, vec![seed]));
            }
        } else {
            lines.push(line(plan, &runs, &cells, seeds));
        }
    }
    Ok(lines)
}

/// The cells that each line covers: a single cell, or for an average, one model and method on every data set.
fn cells_of_each_line(plan: &Plan) -> Vec<Vec<Cell>> {
    let cells = plan.cells();
    let mut lines: Vec<Vec<Cell>> = cells.iter().map(|&cell| vec![cell]).collect();
    let data_set_count = plan.file.data.len();
    if data_set_count > 1 {
        for &first in cells.iter().filter(|cell| cell.data == 0) {
            let on_every_data_set: Vec<Cell> = (0..data_set_count).map(|data| Cell { data, ..first }).collect();
            // A method that skips a data set gets no average.
            if on_every_data_set.iter().all(|cell| cells.contains(cell)) {
                lines.push(on_every_data_set);
            }
        }
    }
    lines
}

/// The seeds for which every one of `cells` has a finished run.
fn seeds_finished_in_all(cells: &[Cell], runs: &[FinishedRun]) -> Vec<u64> {
    let has_finished = |cell: Cell, seed: u64| runs.iter().any(|run| run.cell == cell && run.seed == seed);
    let mut seeds: Vec<u64> = runs.iter().filter(|run| run.cell == cells[0]).map(|run| run.seed).collect();
    seeds.retain(|&seed| cells.iter().all(|&cell| has_finished(cell, seed)));
    seeds
}

fn line(plan: &Plan, runs: &[FinishedRun], cells: &[Cell], seeds: Vec<u64>) -> Line {
    let mut scores = Vec::new();
    for metric in &plan.file.metrics {
        scores.push(score(runs, cells, &seeds, plan.against, Metric::parse(metric)));
    }
    Line { cell: cells[0], is_average: cells.len() > 1, seeds, scores }
}

fn score(runs: &[FinishedRun], cells: &[Cell], seeds: &[u64], baseline_method: usize, metric: Metric) -> Score {
    // Each of these gets a list of values for each cell, that is, for each data set.
    let mut values = Vec::new();
    let mut versus_baseline = Vec::new();
    let mut since_start = Vec::new();
    for &cell in cells {
        let own_runs: Vec<_> = runs.iter().filter(|run| run.cell == cell && seeds.contains(&run.seed)).collect();
        let at_start = mean_by_question(own_runs.iter().flat_map(|run| &run.at_start), metric);
        let at_end = mean_by_question(own_runs.iter().flat_map(|run| &run.at_end), metric);

        let baseline_at_end = if cell.method == baseline_method {
            // The baseline is not compared with itself.
            QuestionScores::new()
        } else {
            // The baseline is averaged over all of its seeds, which need not be this line's seeds.
            let baseline = Cell { method: baseline_method, ..cell };
            let baseline_runs = runs.iter().filter(|run| run.cell == baseline);
            mean_by_question(baseline_runs.flat_map(|run| &run.at_end), metric)
        };

        versus_baseline.push(paired_differences(&at_end, &baseline_at_end));
        since_start.push(paired_differences(&at_end, &at_start));
        values.push(at_end.into_values().collect());
    }
    Score {
        value: Estimate::of(&values),
        versus_baseline: Estimate::of(&versus_baseline),
        since_start: Estimate::of(&since_start),
    }
}

/// A score for each question, by the question's id.
type QuestionScores<'a> = BTreeMap<&'a str, f64>;

/// Averages each question's values of a metric. A question that has none is left out.
fn mean_by_question<'a>(responses: impl Iterator<Item = &'a Response>, metric: Metric) -> QuestionScores<'a> {
    let mut values_by_question: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for response in responses {
        if let Some(value) = response.value(metric) {
            values_by_question.entry(&response.example_id).or_default().push(value);
        }
    }
    values_by_question.into_iter().filter_map(|(id, values)| Some((id, mean(values)?))).collect()
}

/// `scores` minus `reference`, for each question that both have.
fn paired_differences(scores: &QuestionScores, reference: &QuestionScores) -> Vec<f64> {
    let mut differences = Vec::new();
    for (id, score) in scores {
        if let Some(reference_score) = reference.get(id) {
            differences.push(score - reference_score);
        }
    }
    differences
}

/// A finished run's first and last evaluations.
struct FinishedRun {
    cell: Cell,
    seed: u64,
    /// The responses at step 0. It is empty if the run took no step, since step 0 is then its end.
    at_start: Vec<Response>,
    /// The responses at the last step.
    at_end: Vec<Response>,
}

impl FinishedRun {
    fn read(run: &Run, out: &Path) -> Result<Self, Failure> {
        let mut at_start = Vec::new();
        let mut at_end = Vec::new();
        let path = out.join(&run.folder).join("responses.jsonl");
        for_each_line(&path, |response: Response| {
            if response.step == run.recipe.train.steps {
                at_end.push(response);
            } else if response.step == 0 {
                at_start.push(response);
            }
            Ok(())
        })?;
        Ok(Self { cell: run.cell, seed: run.recipe.seed, at_start, at_end })
    }
}

/// What a comparison needs from a line of responses.jsonl.
#[derive(Deserialize)]
struct Response {
    step: u32,
    example_id: String,
    domain: Option<String>,
    /// `None` if the response could not be scored.
    metrics: Option<BTreeMap<String, f64>>,
}

impl Response {
    /// The response's value of a metric, or `None` if it has none or the metric leaves out its domain.
    fn value(&self, metric: Metric) -> Option<f64> {
        let domain = self.domain.as_deref().unwrap_or_default();
        if !domain.contains(metric.domain_filter) {
            return None;
        }
        self.metrics.as_ref()?.get(metric.name).copied()
    }
}
