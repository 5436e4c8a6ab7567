//! Streams a Parquet file's rows as JSON values.

use std::fs::File;

use forage_core::panics;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use serde_json::Value;

use super::limits::{DEEPEST_NESTING, LARGEST_ROW, too_deep_message, too_large_message};
use super::sink::{ReadError, RowSink};
use crate::error::ParseResult;

/// The values that are decoded at once in each column.
const BATCH_SIZE: usize = 128;

pub(super) fn read(file: File, sink: &mut RowSink) -> Result<(), ReadError> {
    let reader = catch_panic(|| SerializedFileReader::new(file))
        .map_err(|cause| ReadError::File(format!("the Parquet file is truncated or damaged: {cause}")))?;
    let columns = reader.metadata().file_metadata().schema_descr().columns();
    if columns.iter().any(|column| column.path().parts().len() > DEEPEST_NESTING) {
        return Err(ReadError::File(too_deep_message()));
    }

    let mut records = RowIter::from_file_into(Box::new(reader)).with_batch_size(BATCH_SIZE);
    while let Some(row) = next_row(&mut records)? {
        if approximate_bytes(&row) > LARGEST_ROW {
            return Err(ReadError::Row(too_large_message()));
        }
        sink.push(row).map_err(ReadError::Row)?;
    }
    Ok(())
}

fn next_row(records: &mut RowIter) -> Result<Option<Value>, ReadError> {
    let decoded = catch_panic(|| match records.next() {
        Some(record) => Ok(Some(record?.to_json_value())),
        None => Ok(None),
    });
    decoded.map_err(|cause| ReadError::Row(format!("the Parquet file is damaged: {cause}")))
}

/// The bytes of a value's texts, plus one for every other scalar.
fn approximate_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(approximate_bytes).sum(),
        Value::Object(fields) => fields.values().map(approximate_bytes).sum(),
        _ => 1,
    }
}

/// The parquet crate panics on some damaged files, and on types that it cannot read. This turns a panic into an error.
fn catch_panic<T>(work: impl FnOnce() -> parquet::errors::Result<T>) -> ParseResult<T> {
    match panics::catch(|_| true, work) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("its values cannot be decoded".into()),
    }
}
