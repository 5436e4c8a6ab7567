//! What commands print and write.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::path::Path;

use comfy_table::{Table, presets};
use forage_core::evaluation::Summary;
use serde::Serialize;

use crate::failure::Failure;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| format!("{value:.3}"))
}

/// Escape sequences in someone's text must not reach the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header.iter().map(|name| printable(name)));
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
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

pub fn write_line(out: &mut impl Write, record: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, record)?;
    writeln!(out)
}

/// Replaces a file whole or not at all.
pub fn write_file(path: &Path, content: &[u8]) -> Result<(), Failure> {
    let partial = path.with_added_extension("partial");
    let written = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(&partial, content));
    written.and_then(|()| fs::rename(&partial, path)).map_err(|cause| Failure::in_file(path, cause))
}

/// JSON Lines on standard output.
pub struct Printer {
    out: BufWriter<Stdout>,
    failure: Option<io::Error>,
}

impl Printer {
    pub fn new() -> Self {
        Self { out: BufWriter::new(io::stdout()), failure: None }
    }

    /// Fails once nothing more can be printed, so that the caller stops.
    pub fn push(&mut self, record: &impl Serialize) -> Result<(), String> {
        write_line(&mut self.out, record).map_err(|error| self.failure.insert(error).to_string())
    }

    /// `outcome` is the caller's own, which does not count if printing stopped it.
    pub fn finish(mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        match self.failure.take().or_else(|| self.out.flush().err()) {
            // The reader, such as `head`, has seen enough.
            Some(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            Some(error) => Err(Failure::run(format!("standard output: {error}"))),
            None => outcome,
        }
    }
}
