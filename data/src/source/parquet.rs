//! Streams a Parquet file's rows as JSON values.

use std::fs::File;
use std::io;

use forage_core::panics;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use serde_json::Value;

use super::limit::too_large;
use super::{DEEPEST_NESTING, LARGEST_ROW, Rows};
use crate::row::Parsed;

/// Values decoded at once, per column.
const BATCH: usize = 128;

pub(super) fn read(file: File, rows: &mut Rows) -> io::Result<Parsed<()>> {
    let damaged = |cause| io::Error::other(format!("the Parquet file is truncated or damaged: {cause}"));
    let reader = guarded(|| SerializedFileReader::new(file)).map_err(damaged)?;
    let columns = reader.metadata().file_metadata().schema_descr().columns();
    if columns.iter().any(|column| column.path().parts().len() > DEEPEST_NESTING) {
        return Err(io::Error::other(format!("it nests deeper than the limit of {DEEPEST_NESTING} levels")));
    }
    let mut records = RowIter::from_file_into(Box::new(reader)).with_batch_size(BATCH);
    let mut next = || guarded(|| records.next().transpose().map(|row| row.map(|row| row.to_json_value())));
    Ok(std::iter::from_fn(|| next().transpose()).try_for_each(|row| match row {
        Ok(row) if size(&row) > LARGEST_ROW => Err(too_large()),
        Ok(row) => rows.accept(row),
        Err(cause) => Err(format!("the Parquet file is damaged: {cause}")),
    }))
}

fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 1,
    }
}

/// The parquet crate panics on some damage, and on types that it cannot read. This makes that a quiet error.
fn guarded<T>(work: impl FnOnce() -> parquet::errors::Result<T>) -> Parsed<T> {
    let outcome = panics::catch(|_| true, work);
    outcome.map_err(|_| "its values cannot be decoded".to_owned())?.map_err(|error| error.to_string())
}
