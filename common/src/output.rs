//! Prints text and tables, and writes files, for commands.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::failure::Failure;

const SPACES_BETWEEN_COLUMNS: u16 = 2;

/// Prints a line to standard output. Unlike `println!`, it does not panic on a closed pipe, as after `| head`.
pub fn print(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Formats a number with three decimals, or a missing one as "-".
pub fn figure(value: Option<f64>) -> String {
    match value {
        Some(value) => format!("{value:.3}"),
        None => "-".to_owned(),
    }
}

/// Replaces control characters other than newlines with spaces, so that no escape sequence reaches the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// Lays out rows in aligned columns without borders. An empty `header` is left out.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header.iter().map(|name| printable(name)));
    }
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| printable(cell)).collect();
        table.add_row(cells);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, SPACES_BETWEEN_COLUMNS));
    }
    table.trim_fmt()
}

/// Writes `record` as one line of JSON.
pub fn write_line(out: &mut impl Write, record: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, record)?;
    writeln!(out)
}

/// Replaces a file atomically, so that a reader never sees half of it. Missing folders are created.
pub fn write_file(path: &Path, content: &[u8]) -> Result<(), Failure> {
    write_and_rename(path, content).map_err(|cause| Failure::in_file(path, cause))
}

fn write_and_rename(path: &Path, content: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&partial, content)?;
    fs::rename(&partial, path)
}
