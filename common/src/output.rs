//! What commands print and write.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use comfy_table::{Table, presets};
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
