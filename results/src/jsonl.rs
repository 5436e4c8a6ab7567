//! Writes a run's JSON Lines files, and reads them back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_common::output::write_line;
use forage_data::DataError;
use serde::Serialize;
use serde::de::DeserializeOwned;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A JSON Lines file that is being written.
pub struct JsonlWriter {
    path: PathBuf,
    file: BufWriter<File>,
}

impl JsonlWriter {
    /// Creates the file, or empties it if it exists.
    pub(crate) fn create(path: PathBuf) -> Result<Self, Failure> {
        let file = File::create(&path).map_err(|cause| Failure::in_file(&path, cause))?;
        Ok(Self { path, file: BufWriter::new(file) })
    }

    /// Appends a line and flushes it, so that `tail -f` shows it at once.
    pub fn push(&mut self, record: &impl Serialize) -> Result<(), Failure> {
        let unwritable = |cause: io::Error| Failure::in_file(&self.path, cause);
        write_line(&mut self.file, record).map_err(unwritable)?;
        self.file.flush().map_err(unwritable)
    }
}

/// Parses each line of a file and passes it to `visit`.
///
/// Blank lines are skipped. So is a last line that is cut short, because the run may still be writing it.
pub fn for_each_line<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let unreadable = |cause| DataError::in_file(path, cause);
    let mut reader = BufReader::new(File::open(path).map_err(unreadable)?);
    let mut line = Vec::new();
    for row in 1.. {
        line.clear();
        let bytes_read = reader.read_until(b'\n', &mut line).map_err(unreadable)?;
        if bytes_read == 0 {
            break;
        }
        let json = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
        match serde_json::from_slice(json) {
            Ok(value) => visit(value)?,
            Err(cause) => {
                let is_blank = line.trim_ascii().is_empty();
                let is_cut_short = cause.is_eof() && !line.ends_with(b"\n");
                if !is_blank && !is_cut_short {
                    return Err(DataError::in_row(path, row, cause).into());
                }
            }
        }
    }
    Ok(())
}

/// Reads a whole file into memory. It skips the same lines as [`for_each_line`].
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>, Failure> {
    let mut lines = Vec::new();
    for_each_line(path, |line| {
        lines.push(line);
        Ok(())
    })?;
    Ok(lines)
}

/// Counts a file's lines without parsing them.
pub fn count_lines(path: &Path) -> Result<usize, Failure> {
    let unreadable = |cause| DataError::in_file(path, cause);
    let mut reader = BufReader::new(File::open(path).map_err(unreadable)?);
    let mut count = 0;
    while reader.skip_until(b'\n').map_err(unreadable)? > 0 {
        count += 1;
    }
    Ok(count)
}
