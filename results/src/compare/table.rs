//! A comparison's table, for a terminal, a document or a spreadsheet.

use forage_common::failure::Failure;
use forage_common::output::{self, figure, printable};

use super::plan::Plan;
use super::scores::{Estimate, Line};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Markdown,
    Csv,
}

pub struct Table<'a> {
    pub plan: &'a Plan,
    pub lines: Vec<Line>,
}

impl Table<'_> {
    pub fn render(&self, format: Format) -> Result<String, Failure> {
        let mut rows = self.rows();
        Ok(match format {
            Format::Table => {
                let header = rows.remove(0);
                output::table(&Vec::from_iter(header.iter().map(String::as_str)), rows)
            }
            Format::Markdown => {
                let mut rows =
                    Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| markdown_text(cell)))));
                rows.insert(1, vec!["---".into(); rows[0].len()]);
                rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect()
            }
            Format::Csv => self.csv().map_err(Failure::run)?,
        })
    }

    fn labels(&self, line: &Line) -> [String; 4] {
        let [data, model, method] = self.plan.names(line.cell);
        let seeds = Vec::from_iter(line.seeds.iter().map(u64::to_string)).join(" ");
        [if line.is_average { "mean" } else { data }, model, method, &seeds].map(str::to_owned)
    }

    fn rival(&self) -> &str {
        &self.plan.file.methods[self.plan.against].name
    }

    /// The header first. The first metric has its intervals, and the others their means. Empty columns are left out.
    fn rows(&self) -> Vec<Vec<String>> {
        let metrics = &self.plan.file.metrics;
        let titles =
            ["data", "model", "method", "seeds", &metrics[0], &format!("against {}", self.rival()), "since step 0"]
                .map(str::to_owned);
        let row = |line: &Line| {
            let plain = |Estimate { mean, interval: [low, high], .. }| format!("{mean:.3} ({low:.3} to {high:.3})");
            let signed = |Estimate { mean, interval: [low, high], .. }| format!("{mean:+.3} ({low:+.3} to {high:+.3})");
            let (first, missing) = (&line.scores[0], if line.seeds.is_empty() { "not run" } else { "-" });
            let changes = [first.versus, first.since_start].map(|change| change.map(signed).unwrap_or_default());
            let means = line.scores[1..].iter().map(|score| figure(score.value.map(|value| value.mean)));
            let labels = self.labels(line).into_iter().chain([first.value.map_or(missing.into(), plain)]);
            Vec::from_iter(labels.chain(changes).chain(means))
        };
        let rows =
            Vec::from_iter([[&titles[..], &metrics[1..]].concat()].into_iter().chain(self.lines.iter().map(row)));
        let used =
            Vec::from_iter((0..rows[0].len()).filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty())));
        rows.iter().map(|row| used.iter().map(|&column| row[column].clone()).collect()).collect()
    }

    /// A row for each line and metric, with every figure.
    fn csv(&self) -> Result<String, Box<dyn std::error::Error>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let figures =
            ["mean", "difference", "since_step_0"].map(|name| ["", "_low", "_high"].map(|end| format!("{name}{end}")));
        let texts = ["data", "model", "method", "seeds", "metric", "against", "questions"].map(str::to_owned);
        writer.write_record(texts.iter().chain(figures.as_flattened()))?;
        for line in &self.lines {
            for (metric, score) in self.plan.file.metrics.iter().zip(&line.scores) {
                let texts = self.labels(line).into_iter().chain([metric.clone(), self.rival().to_owned()]);
                let numbers = [score.value, score.versus, score.since_start].map(|estimate| match estimate {
                    Some(Estimate { mean, interval: [low, high], .. }) => {
                        [mean, low, high].map(|value| value.to_string())
                    }
                    None => Default::default(),
                });
                let questions = score.value.map_or(0, |value| value.questions).to_string();
                writer.write_record(
                    texts.map(|text| spreadsheet_text(&text)).chain([questions]).chain(numbers.concat()),
                )?;
            }
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

fn markdown_text(text: &str) -> String {
    let escape = |c: char| if "\\|*`<>[]&~".contains(c) { format!("\\{c}") } else { c.to_string() };
    printable(text).replace('\n', " ").chars().map(escape).collect()
}

/// A spreadsheet would run a cell that begins like a formula.
fn spreadsheet_text(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
