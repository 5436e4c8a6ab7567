//! Reads data sets, corpora and recipes into `forage-core`'s types.

mod formats;
mod recipe;
mod row;
mod source;
pub mod synthetic;

use std::path::{Path, PathBuf};

pub use formats::{for_each_example, read_corpus, read_examples};
pub use recipe::{dotted_keys, load_recipe};
pub use source::{file_sha256, read_text};

/// What is wrong with a file, and where.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}{cause}", path.display(), row.map(|row| format!("row {row}: ")).unwrap_or_default())]
pub struct DataError {
    pub path: PathBuf,
    /// Counted from 1.
    pub row: Option<usize>,
    pub cause: String,
}

impl DataError {
    pub fn in_file(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), row: None, cause: cause.to_string() }
    }
}
