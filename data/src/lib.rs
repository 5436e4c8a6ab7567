//! Reads data sets, corpora, responses and recipes into `forage-core`'s types.

mod corpus;
mod formats;
mod ids;
mod notes;
mod recipe;
mod responses;
mod row;
mod shelf;
mod source;
pub mod synthetic;

use std::path::{Path, PathBuf};

pub use corpus::{for_each_passage, read_corpus};
pub use formats::{for_each_example, read_examples};
pub use notes::read_profile;
pub use recipe::{LONGEST_ANCESTRY, RecipeSource, dotted_keys, load_recipe, parse_toml, resolve_path, suggestion};
pub use responses::{read_responses, read_scores};
pub use shelf::{Shelf, ShelfEntry};
pub use source::{DEEPEST_NESTING, LARGEST_ROW, file_sha256, read_text};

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

    pub fn in_row(path: &Path, row: usize, cause: impl ToString) -> Self {
        Self { row: Some(row), ..Self::in_file(path, cause) }
    }
}
