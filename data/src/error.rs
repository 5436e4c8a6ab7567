//! The error that every reader returns.

use std::fmt;
use std::path::{Path, PathBuf};

/// The result of parsing one row. The error is only the cause: the caller adds the file and the row's number.
pub(crate) type ParseResult<T> = Result<T, String>;

/// What is wrong with a file, and where.
#[derive(Debug)]
pub struct DataError {
    pub path: PathBuf,
    /// The row's number, counted from 1. `None` if the mistake concerns the whole file.
    pub row: Option<usize>,
    pub cause: String,
}

impl DataError {
    /// A mistake that concerns the whole file.
    pub fn in_file(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), row: None, cause: cause.to_string() }
    }

    /// A mistake in one row. Rows are counted from 1.
    pub fn in_row(path: &Path, row: usize, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), row: Some(row), cause: cause.to_string() }
    }
}

impl fmt::Display for DataError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: ", self.path.display())?;
        if let Some(row) = self.row {
            write!(formatter, "row {row}: ")?;
        }
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for DataError {}
