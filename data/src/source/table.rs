//! Streams the rows of a table with a header and CSV quoting, such as TopiOCQA's TSV.

use std::io::Read;

use csv::{ErrorKind, ReaderBuilder, StringRecord};
use serde_json::{Map, Value};

use super::limits::ByteCounter;
use super::sink::{ReadError, RowSink};
use super::strict_json::insert_once;
use crate::error::ParseResult;

/// A table's delimiter is the first of these that its header contains.
const DELIMITERS: [u8; 3] = *b"\t,;";

/// This is appended to the file on a line of its own. The csv crate accepts a quote that is never closed, and puts the
/// rest of the file into that field. The marker shows when that has happened, because it ends up inside the field too.
const END_MARKER: &str = "\0end";

/// Reads the table in `text`. `start` is a preview of it that begins with the header.
pub(super) fn read(
    text: impl Read,
    start: &[u8],
    row_bytes: &ByteCounter,
    sink: &mut RowSink,
) -> Result<(), ReadError> {
    let Some(delimiter) = detect_delimiter(start) else {
        let cause = "this is not JSON, JSON Lines, Parquet, or a table whose first line is its header";
        return Err(ReadError::File(cause.into()));
    };
    let marked_text = text.chain("\n".as_bytes()).chain(END_MARKER.as_bytes());
    let mut reader = ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(marked_text);
    let header = reader.headers().map_err(|error| ReadError::File(error.to_string()))?;
    let column_names: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();

    for record in reader.into_records() {
        row_bytes.reset();
        let record = record.map_err(|error| ReadError::Row(describe_error(&error)))?;
        let is_blank = record.iter().all(|cell| cell.trim().is_empty() || cell == END_MARKER);
        if is_blank {
            continue;
        }
        let row = record_to_object(&record, &column_names).map_err(ReadError::Row)?;
        sink.push(row).map_err(ReadError::Row)?;
    }
    Ok(())
}

fn detect_delimiter(start: &[u8]) -> Option<u8> {
    let header = start.split(|byte| matches!(byte, b'\r' | b'\n')).next()?;
    DELIMITERS.into_iter().find(|delimiter| header.contains(delimiter))
}

fn describe_error(error: &csv::Error) -> String {
    match error.kind() {
        ErrorKind::Utf8 { .. } => "it is not valid UTF-8".to_owned(),
        _ => error.to_string(),
    }
}

fn record_to_object(record: &StringRecord, column_names: &[String]) -> ParseResult<Value> {
    let line = record.position().map_or(0, csv::Position::line);
    if record.as_slice().ends_with(END_MARKER) {
        return Err(format!("a quote opened on line {line} is never closed"));
    }
    if record.len() != column_names.len() {
        return Err(format!("line {line} has {} fields, but the header has {}", record.len(), column_names.len()));
    }
    let mut fields = Map::new();
    for (name, cell) in column_names.iter().zip(record) {
        // A column without a name, such as a data frame's index, is ignored.
        if !name.is_empty() {
            insert_once(&mut fields, name.clone(), cell.into())?;
        }
    }
    Ok(Value::Object(fields))
}
