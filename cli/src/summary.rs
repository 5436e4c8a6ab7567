//! What a finished run or evaluation prints: its rewards and metrics, and one trajectory in colour.

use std::path::Path;

use console::style;
use forage_common::output::{figure, printable, table};
use forage_core::evaluation::Summary;
use forage_core::trajectory::Author;
use forage_results::{EvalLine, History, Sample};

/// The closing text of a run: a sample trajectory, the held-out reward, and where the results are.
pub fn render(history: &History, folder: &Path) -> String {
    let mut lines = Vec::new();
    let sample_with_search = history.samples.iter().find(|sample| sample.searched);
    if let Some(sample) = sample_with_search.or(history.samples.first()) {
        lines.push(render_trajectory(sample));
    }
    match history.evals.as_slice() {
        [] => {}
        [only] => lines.push(held_out_line(&figure(only.outcomes.reward_mean), only)),
        [first, .., last] => {
            let reward = describe_change(first, last, |eval| eval.outcomes.reward_mean);
            lines.push(held_out_line(&reward, last));
            if last.swapped_reward_mean.is_some() {
                let swapped_reward = describe_change(first, last, |eval| eval.swapped_reward_mean);
                lines.push(format!("With someone else's profile: {swapped_reward}"));
            }
        }
    }
    lines.push(format!("The results are in {}", folder.display()));
    lines.join("\n")
}

fn held_out_line(reward: &str, eval: &EvalLine) -> String {
    format!("Held-out reward: {} ({} questions)", style(reward).bold(), eval.outcomes.count)
}

fn describe_change(first: &EvalLine, last: &EvalLine, metric: fn(&EvalLine) -> Option<f64>) -> String {
    format!("{} at step {} -> {} at step {}", figure(metric(first)), first.step, figure(metric(last)), last.step)
}

/// Colours text by who wrote it.
pub fn paint(author: Author, text: &str) -> String {
    let plain = style(printable(text));
    let painted = match author {
        Author::Prompt => plain.dim(),
        Author::Policy => plain.green().bold(),
        Author::Environment => plain.cyan(),
    };
    painted.to_string()
}

fn render_trajectory(sample: &Sample) -> String {
    let legend =
        [paint(Author::Prompt, "prompt"), paint(Author::Policy, "policy"), paint(Author::Environment, "environment")];
    let legend = legend.join(", ");
    let text: String = sample.spans.iter().map(|(author, text)| paint(*author, text)).collect();
    format!("\nExample {:?}, reward {} ({legend})\n\n{text}\n", sample.example_id, figure(sample.reward))
}

/// A table with a row for each metric. If the data has several domains, each of them gets a column.
pub fn metrics_table(summary: &Summary) -> String {
    let domains = if summary.domains.len() > 1 { summary.domains.iter().collect() } else { Vec::new() };

    let mut header = vec!["METRIC", "MEAN", "95% INTERVAL"];
    let mut count_row = vec!["count".to_owned(), summary.count.to_string(), String::new()];
    for (name, domain) in &domains {
        header.push(name.as_str());
        count_row.push(domain.count.to_string());
    }

    let mut rows = vec![count_row];
    for (metric, mean) in &summary.means {
        let interval = match summary.intervals.get(metric) {
            Some([low, high]) => format!("{low:.3} to {high:.3}"),
            None => String::new(),
        };
        let mut row = vec![metric.clone(), figure(Some(*mean)), interval];
        for (_, domain) in &domains {
            row.push(figure(domain.means.get(metric).copied()));
        }
        rows.push(row);
    }
    table(&header, rows)
}
