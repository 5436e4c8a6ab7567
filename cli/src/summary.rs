//! What a finished run or evaluation prints: its rewards and metrics, and one trajectory in colour.

use std::path::Path;

use console::style;
use forage_common::output::{figure, printable, table};
use forage_core::evaluation::Summary;
use forage_core::trajectory::Author;
use forage_results::{History, Sample};

pub fn render(history: &History, folder: &Path) -> String {
    let mut lines = Vec::new();
    if let Some(sample) = history.samples.iter().find(|sample| sample.searched).or(history.samples.first()) {
        lines.push(trajectory(sample));
    }
    if let [before, .., after] = history.evals.as_slice() {
        let change =
            |from, to| format!("{} at step {} -> {} at step {}", figure(from), before.step, figure(to), after.step);
        let reward = change(before.outcomes.reward_mean, after.outcomes.reward_mean);
        lines.push(format!("Held-out reward: {} ({} questions)", style(reward).bold(), after.outcomes.count));
        if after.swapped_reward_mean.is_some() {
            lines.push(format!(
                "With someone else's profile: {}",
                change(before.swapped_reward_mean, after.swapped_reward_mean)
            ));
        }
    }
    if let [only] = history.evals.as_slice() {
        lines.push(format!(
            "Held-out reward: {} ({} questions)",
            style(figure(only.outcomes.reward_mean)).bold(),
            only.outcomes.count
        ));
    }
    lines.push(format!("The results are in {}", folder.display()));
    lines.join("\n")
}

pub fn paint(author: Author, text: &str) -> String {
    let text = style(printable(text));
    match author {
        Author::Prompt => text.dim(),
        Author::Policy => text.green().bold(),
        Author::Environment => text.cyan(),
    }
    .to_string()
}

fn trajectory(sample: &Sample) -> String {
    let legend = [(Author::Prompt, "prompt"), (Author::Policy, "policy"), (Author::Environment, "environment")];
    let legend = legend.map(|(author, name)| paint(author, name)).join(", ");
    let text: String = sample.spans.iter().map(|(author, text)| paint(*author, text)).collect();
    format!("\nExample {:?}, reward {} ({legend})\n\n{text}\n", sample.example_id, figure(sample.reward))
}

/// A row for each metric, and a column for each domain.
pub fn metrics_table(summary: &Summary) -> String {
    let domains = || summary.domains.iter().filter(|_| summary.domains.len() > 1);
    let header = ["METRIC", "MEAN", "95% INTERVAL"].into_iter().chain(domains().map(|(name, _)| name.as_str()));
    let counts = domains().map(|(_, domain)| domain.count.to_string());
    let counts = ["count".into(), summary.count.to_string(), String::new()].into_iter().chain(counts).collect();
    let row = |(metric, mean): (&String, &f64)| {
        let interval = summary.intervals.get(metric).map(|[low, high]| format!("{low:.3} to {high:.3}"));
        let by_domain = domains().map(|(_, domain)| figure(domain.means.get(metric).copied()));
        [metric.clone(), figure(Some(*mean)), interval.unwrap_or_default()].into_iter().chain(by_domain).collect()
    };
    table(&header.collect::<Vec<_>>(), [counts].into_iter().chain(summary.means.iter().map(row)))
}
