//! Lays out a comparison's table for a terminal, a Markdown document or a spreadsheet.

use std::error::Error;

use forage_common::failure::Failure;
use forage_common::output::{self, figure, printable};

use super::plan::Plan;
use super::scores::{Estimate, Line};

/// The titles of the columns that say which runs a line covers.
const LABEL_TITLES: [&str; 4] = ["data", "model", "method", "seeds"];

// The values of `--format`. A doc comment on a variant would become part of `--help`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Markdown,
    Csv,
}

/// A comparison's results.
pub struct Table<'a> {
    pub plan: &'a Plan,
    pub lines: Vec<Line>,
}

impl Table<'_> {
    /// The table as text.
    pub fn render(&self, format: Format) -> Result<String, Failure> {
        match format {
            Format::Table => Ok(self.grid().to_plain_text()),
            Format::Markdown => Ok(self.grid().to_markdown()),
            Format::Csv => self.csv().map_err(Failure::run),
        }
    }

    fn baseline_name(&self) -> &str {
        &self.plan.file.methods[self.plan.against].name
    }

    /// A line's entries under [`LABEL_TITLES`].
    fn labels(&self, line: &Line) -> Vec<String> {
        let names = self.plan.names(line.cell);
        let data = if line.is_average { "mean" } else { names.data };
        let seeds: Vec<String> = line.seeds.iter().map(u64::to_string).collect();
        vec![data.to_owned(), names.model.to_owned(), names.method.to_owned(), seeds.join(" ")]
    }

    /// The table for people to read. The first metric has intervals and differences, and the others only their means.
    fn grid(&self) -> Grid {
        let metrics = &self.plan.file.metrics;
        let mut header: Vec<String> = LABEL_TITLES.map(str::to_owned).into();
        header.push(metrics[0].clone());
        header.push(format!("against {}", self.baseline_name()));
        header.push("since step 0".to_owned());
        header.extend_from_slice(&metrics[1..]);

        let rows = self.lines.iter().map(|line| self.grid_row(line)).collect();
        Grid { header, rows }.without_empty_columns()
    }

    fn grid_row(&self, line: &Line) -> Vec<String> {
        let main_score = &line.scores[0];
        let main_value = match main_score.value {
            Some(Estimate { mean, low, high, .. }) => format!("{mean:.3} ({low:.3} to {high:.3})"),
            None if line.seeds.is_empty() => "not run".to_owned(),
            None => "-".to_owned(),
        };
        let mut row = self.labels(line);
        row.push(main_value);
        row.push(difference_text(main_score.versus_baseline));
        row.push(difference_text(main_score.since_start));
        for score in &line.scores[1..] {
            row.push(figure(score.value.map(|estimate| estimate.mean)));
        }
        row
    }

    /// The table for programs to read. It has a row for each line and metric, and no figure is rounded.
    fn csv(&self) -> Result<String, Box<dyn Error>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let mut header = LABEL_TITLES.to_vec();
        header.extend(["metric", "against", "questions"]);
        header.extend(["mean", "mean_low", "mean_high"]);
        header.extend(["difference", "difference_low", "difference_high"]);
        header.extend(["since_step_0", "since_step_0_low", "since_step_0_high"]);
        writer.write_record(header)?;

        for line in &self.lines {
            for (metric, score) in self.plan.file.metrics.iter().zip(&line.scores) {
                let questions = score.value.map_or(0, |estimate| estimate.questions);
                let mut record: Vec<String> = self.labels(line).iter().map(|label| spreadsheet_text(label)).collect();
                record.push(spreadsheet_text(metric));
                record.push(spreadsheet_text(self.baseline_name()));
                record.push(questions.to_string());
                record.extend(csv_fields(score.value));
                record.extend(csv_fields(score.versus_baseline));
                record.extend(csv_fields(score.since_start));
                writer.write_record(record)?;
            }
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// Rows of text under a header.
struct Grid {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Grid {
    fn without_empty_columns(self) -> Self {
        let is_used = |&column: &usize| self.rows.iter().any(|row| !row[column].is_empty());
        let used_columns: Vec<usize> = (0..self.header.len()).filter(is_used).collect();
        let keep_used = |row: &Vec<String>| used_columns.iter().map(|&column| row[column].clone()).collect();
        Self { header: keep_used(&self.header), rows: self.rows.iter().map(keep_used).collect() }
    }

    fn to_plain_text(&self) -> String {
        let header: Vec<&str> = self.header.iter().map(String::as_str).collect();
        output::table(&header, self.rows.iter().cloned())
    }

    fn to_markdown(&self) -> String {
        let rule = vec!["---".to_owned(); self.header.len()];
        let mut text = markdown_row(&self.header);
        text.push_str(&markdown_row(&rule));
        for row in &self.rows {
            text.push_str(&markdown_row(row));
        }
        text
    }
}

/// A difference and its interval, with signs. A missing difference is empty, so that its column can be left out.
fn difference_text(difference: Option<Estimate>) -> String {
    match difference {
        Some(Estimate { mean, low, high, .. }) => format!("{mean:+.3} ({low:+.3} to {high:+.3})"),
        None => String::new(),
    }
}

/// An estimate's mean and bounds, or three empty fields.
fn csv_fields(estimate: Option<Estimate>) -> [String; 3] {
    match estimate {
        Some(Estimate { mean, low, high, .. }) => [mean.to_string(), low.to_string(), high.to_string()],
        None => [String::new(), String::new(), String::new()],
    }
}

fn markdown_row(cells: &[String]) -> String {
    let escaped: Vec<String> = cells.iter().map(|cell| markdown_text(cell)).collect();
    format!("| {} |\n", escaped.join(" | "))
}

/// Puts a text on one line, and escapes the characters that Markdown would read as markup.
fn markdown_text(text: &str) -> String {
    const MARKUP: &str = "\\|*`<>[]&~";
    let mut escaped = String::new();
    for character in printable(text).replace('\n', " ").chars() {
        if MARKUP.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Puts an apostrophe before a text that a spreadsheet would run as a formula.
fn spreadsheet_text(text: &str) -> String {
    let text = printable(text);
    let looks_like_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if looks_like_formula { format!("'{text}") } else { text }
}
