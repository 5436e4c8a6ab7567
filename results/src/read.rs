//! Reads a run's JSON Lines files back.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use forage_common::failure::Failure;
use forage_data::DataError;
use serde::de::DeserializeOwned;

/// Passes over a last line that is cut short, since the run may still be writing it.
pub fn for_each_line<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let unreadable = |cause| DataError::in_file(path, cause);
    let (mut file, mut line) = (BufReader::new(File::open(path).map_err(unreadable)?), Vec::new());
    for row in 1.. {
        line.clear();
        if file.read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
            Ok(value) => visit(value)?,
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(cause) if cause.is_eof() && !line.ends_with(b"\n") => {}
            Err(cause) => return Err(DataError::in_row(path, row, cause).into()),
        }
    }
    Ok(())
}

pub fn count_lines(path: &Path) -> Result<usize, Failure> {
    let unreadable = |cause| DataError::in_file(path, cause);
    let (mut file, mut count) = (BufReader::new(File::open(path).map_err(unreadable)?), 0);
    while file.skip_until(b'\n').map_err(unreadable)? > 0 {
        count += 1;
    }
    Ok(count)
}
