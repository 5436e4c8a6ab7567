//! Streams a table with a header and CSV quoting, such as TopiOCQA's TSV.

use std::io::{self, Read};

use csv::{ErrorKind, ReaderBuilder};
use serde_json::{Map, Value};

use super::Rows;
use super::limit::Budget;
use super::value::insert_once;
use crate::row::Parsed;

/// Put on a line after the file. If it ends up inside a field, a quote was never closed and has swallowed rows.
const END: &str = "\0end";

/// `start` is the beginning of `text`.
pub(super) fn read(text: impl Read, start: &[u8], budget: &Budget, rows: &mut Rows) -> io::Result<Parsed<()>> {
    let header = start.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let Some(delimiter) = b"\t,;".iter().copied().find(|delimiter| header.contains(delimiter)) else {
        return Err(io::Error::other(
            "this is not JSON, JSON Lines, Parquet, or a table whose first line is its header",
        ));
    };
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .flexible(true)
        .from_reader(text.chain(&b"\n"[..]).chain(END.as_bytes()));
    let names: Vec<String> =
        reader.headers().map_err(io::Error::other)?.iter().map(|name| name.trim().into()).collect();
    Ok(reader.into_records().try_for_each(|record| {
        budget.renew();
        let record = record.map_err(|error| match error.kind() {
            ErrorKind::Utf8 { .. } => "it is not valid UTF-8".to_owned(),
            _ => error.to_string(),
        })?;
        if record.iter().all(|cell| cell.trim().is_empty() || cell == END) {
            return Ok(());
        }
        let line = record.position().map_or(0, csv::Position::line);
        if record.as_slice().ends_with(END) {
            return Err(format!("a quote opened on line {line} is never closed"));
        }
        if record.len() != names.len() {
            return Err(format!("line {line} has {} fields, but the header has {}", record.len(), names.len()));
        }
        let mut fields = Map::new();
        for (name, cell) in names.iter().zip(&record).filter(|(name, _)| !name.is_empty()) {
            insert_once::<serde_json::Error>(&mut fields, name.clone(), cell.into())
                .map_err(|error| error.to_string())?;
        }
        rows.accept(Value::Object(fields))
    }))
}
