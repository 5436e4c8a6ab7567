//! Finished runs' scores, question by question, and the means and paired differences that follow from them.

use std::collections::BTreeMap;
use std::path::Path;

use forage_common::failure::Failure;
use forage_core::bootstrap::{interval, mean_of_means};
use forage_core::metrics::mean;
use serde::Deserialize;

use super::plan::{Cell, Plan};
use crate::read::for_each_line;

pub struct Line {
    /// For the mean over the data sets, any of theirs.
    pub cell: Cell,
    pub is_average: bool,
    pub seeds: Vec<u64>,
    /// For each of the comparison's metrics.
    pub scores: Vec<Score>,
}

pub struct Score {
    pub value: Option<Estimate>,
    pub versus: Option<Estimate>,
    pub since_start: Option<Estimate>,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub questions: usize,
    pub mean: f64,
    pub interval: [f64; 2],
}

impl Estimate {
    /// Each data set is a stratum, and they weigh the same.
    fn of(strata: Vec<Vec<f64>>) -> Option<Self> {
        let questions =
            strata.iter().map(|values| Some(values.len()).filter(|&count| count > 0)).sum::<Option<usize>>()?;
        Some(Self { questions, mean: mean_of_means(&strata)?, interval: interval(&strata)? })
    }
}

#[derive(Deserialize)]
struct Response {
    step: u32,
    example_id: String,
    domain: Option<String>,
    /// `None` if it could not be scored.
    metrics: Option<BTreeMap<String, f64>>,
}

impl Response {
    /// `METRIC@TEXT` counts only the domains whose names hold the text.
    fn value(&self, metric: &str) -> Option<f64> {
        let (name, domain) = metric.split_once('@').unwrap_or((metric, ""));
        self.metrics
            .as_ref()?
            .get(name)
            .copied()
            .filter(|_| self.domain.as_deref().unwrap_or_default().contains(domain))
    }
}

struct Evaluated {
    cell: Cell,
    seed: u64,
    /// Empty if it made no step.
    first: Vec<Response>,
    last: Vec<Response>,
}

fn read(plan: &Plan, out: &Path, index: usize) -> Result<Evaluated, Failure> {
    let run = &plan.runs[index];
    let mut evaluated = Evaluated { cell: run.cell, seed: run.recipe.seed, first: Vec::new(), last: Vec::new() };
    for_each_line(&out.join(&run.folder).join("responses.jsonl"), |response: Response| {
        match response.step {
            step if step == run.recipe.train.steps => evaluated.last.push(response),
            0 => evaluated.first.push(response),
            _ => {}
        }
        Ok(())
    })?;
    Ok(evaluated)
}

type ByQuestion<'a> = BTreeMap<&'a str, f64>;

/// Each question's mean over the seeds.
fn by_question<'a>(responses: impl Iterator<Item = &'a Response>, metric: &str) -> ByQuestion<'a> {
    let mut values = BTreeMap::<&str, Vec<f64>>::new();
    for response in responses {
        values.entry(&response.example_id).or_default().extend(response.value(metric));
    }
    values.into_iter().filter_map(|(id, values)| Some((id, mean(values)?))).collect()
}

fn differences(own: &ByQuestion, other: &ByQuestion) -> Vec<f64> {
    own.iter().filter_map(|(id, value)| Some(value - other.get(id)?)).collect()
}

pub fn lines(plan: &Plan, out: &Path, finished: &[usize], per_seed: bool) -> Result<Vec<Line>, Failure> {
    let runs = finished.iter().map(|&index| read(plan, out, index)).collect::<Result<Vec<_>, _>>()?;
    let (cells, data_sets, mut lines) = (plan.cells(), plan.file.data.len(), Vec::new());
    let averages = cells.iter().filter(|cell| cell.data == 0 && data_sets > 1);
    let averages = averages.map(|&cell| Vec::from_iter((0..data_sets).map(|data| Cell { data, ..cell })));
    let averages = averages.filter(|row| row.iter().all(|cell| cells.contains(cell)));
    for cells in cells.iter().map(|&cell| vec![cell]).chain(averages) {
        let mut seeds = Vec::from_iter(runs.iter().filter(|run| run.cell == cells[0]).map(|run| run.seed));
        seeds.retain(|&seed| cells.iter().all(|&cell| runs.iter().any(|run| (run.cell, run.seed) == (cell, seed))));
        let parts =
            if per_seed && !seeds.is_empty() { seeds.chunks(1).map(<[u64]>::to_vec).collect() } else { vec![seeds] };
        for seeds in parts {
            let scores =
                plan.file.metrics.iter().map(|metric| score(&runs, &cells, &seeds, plan.against, metric)).collect();
            lines.push(Line { cell: cells[0], is_average: cells.len() > 1, seeds, scores });
        }
    }
    Ok(lines)
}

fn score(runs: &[Evaluated], cells: &[Cell], seeds: &[u64], against: usize, metric: &str) -> Score {
    let (mut values, mut versus, mut since_start) = (Vec::new(), Vec::new(), Vec::new());
    for &cell in cells {
        let own = || runs.iter().filter(move |run| run.cell == cell && seeds.contains(&run.seed));
        let rival = runs.iter().filter(|run| run.cell == Cell { method: against, ..cell } && cell.method != against);
        let last = by_question(own().flat_map(|run| &run.last), metric);
        versus.push(differences(&last, &by_question(rival.flat_map(|run| &run.last), metric)));
        since_start.push(differences(&last, &by_question(own().flat_map(|run| &run.first), metric)));
        values.push(last.into_values().collect());
    }
    Score { value: Estimate::of(values), versus: Estimate::of(versus), since_start: Estimate::of(since_start) }
}
