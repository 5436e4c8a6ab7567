//! report.html: a run's curves, evaluations and a few trajectories, in one file with no scripts.

use forage_core::recipe::Recipe;
use minijinja::{Environment, context};
use serde::Serialize;

use super::lines::StepLine;
use super::recorder::History;
use crate::failure::Failure;
use crate::output::figure;

/// A curve scaled to a 100 × 100 box.
#[derive(Serialize)]
struct Chart {
    title: &'static str,
    points: String,
    low: f64,
    high: f64,
}

fn chart(title: &'static str, steps: &[StepLine], value: fn(&StepLine) -> Option<f64>) -> Chart {
    let values = || steps.iter().zip(0_u32..).filter_map(|(line, index)| Some((f64::from(index), value(line)?)));
    let (low, high) = values().fold((0.0_f64, 0.0_f64), |(low, high), (_, value)| (low.min(value), high.max(value)));
    let (width, height) = (steps.len().saturating_sub(1).max(1) as f64, (high - low).max(f64::EPSILON));
    let points = values().map(|(x, y)| format!("{:.2},{:.2} ", 100.0 * x / width, 100.0 - 100.0 * (y - low) / height));
    Chart { title, points: points.collect(), low, high }
}

pub fn render(recipe: &Recipe, history: &History) -> Result<String, Failure> {
    let steps = &history.steps;
    let charts = [
        chart("Reward", steps, |line| line.outcomes.reward_mean),
        chart("Searches per answer", steps, |line| line.outcomes.searches_mean),
        chart("Policy tokens per answer", steps, |line| line.outcomes.policy_tokens_mean),
        chart("KL to the reference", steps, |line| Some(line.stats.kl)),
    ];
    let mut environment = Environment::new();
    environment.add_filter("figure", figure);
    // The .html name turns escaping on, so users' text stays text.
    let page =
        environment.render_named_str("report.html", include_str!("report.html"), context! { recipe, history, charts });
    page.map_err(Failure::run)
}
