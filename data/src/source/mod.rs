//! Opens files as people save them, and streams their rows, whatever holds them.

mod json;
mod limit;
mod parquet;
mod table;
mod value;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde_json::Value;
use sha2::{Digest, Sha256};

use self::limit::Limited;
use crate::DataError;
use crate::row::Parsed;

/// The most bytes in one row, and the deepest that its lists and objects may nest.
pub const LARGEST_ROW: usize = 32 << 20;
pub const DEEPEST_NESTING: usize = 64;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const PARQUET_MAGIC: &[u8] = b"PAR1";
const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Counts rows, and hands each to the visitor with its number.
struct Rows<'a> {
    visit: &'a mut dyn FnMut(Value, usize) -> Parsed<()>,
    done: usize,
}

impl Rows<'_> {
    fn accept(&mut self, row: Value) -> Parsed<()> {
        (self.visit)(row, self.done + 1)?;
        self.done += 1;
        Ok(())
    }
}

/// The file as UTF-8, through gzip and a byte-order mark if it has them. Invalid UTF-8 is left for the reader to refuse.
fn decoded(mut file: BufReader<File>) -> io::Result<BufReader<impl Read>> {
    let bytes: Box<dyn Read> =
        if file.fill_buf()?.starts_with(GZIP_MAGIC) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

pub fn read_text(path: &Path) -> Result<String, DataError> {
    let read = || io::read_to_string(Limited::new(decoded(BufReader::new(File::open(path)?))?));
    read().map_err(|cause| DataError::in_file(path, cause))
}

pub fn file_sha256(path: &Path) -> Result<String, DataError> {
    let mut hasher = Sha256::new();
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut hasher))
        .map_err(|cause| DataError::in_file(path, cause))?;
    Ok(hex::encode(hasher.finalize()))
}

/// Which top-level objects hold rows, instead of being one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nesting {
    /// Those of INSCIT and MultiDoc2Dial.
    Conversations,
    /// Every object, unless it is a row with an `id`. Each entry becomes the row `{id, entry}`.
    ById,
}

/// Passes on each row of JSON, JSON Lines, Parquet or a table with a header, holding one at a time.
pub(crate) fn for_each_row(
    path: &Path,
    nesting: Nesting,
    mut visit: impl FnMut(Value, usize) -> Parsed<()>,
) -> Result<(), DataError> {
    let mut rows = Rows { visit: &mut visit, done: 0 };
    let outcome = read_rows(path, nesting, &mut rows).map_err(|cause| DataError::in_file(path, cause))?;
    outcome.map_err(|cause| DataError::in_row(path, rows.done + 1, cause))?;
    if rows.done == 0 { Err(DataError::in_file(path, "the file has no rows")) } else { Ok(()) }
}

/// The outer error is the whole file's, and the inner one a row's.
fn read_rows(path: &Path, nesting: Nesting, rows: &mut Rows) -> io::Result<Parsed<()>> {
    let mut file = BufReader::new(File::open(path)?);
    if file.fill_buf()?.starts_with(PARQUET_MAGIC) {
        return parquet::read(file.into_inner(), rows);
    }
    let mut text = Limited::new(decoded(file)?);
    let mut start = Vec::new();
    while start.trim_ascii_start().len() < LFS_POINTER.len()
        && text.by_ref().take(start.len().max(4096) as u64).read_to_end(&mut start)? > 0
    {}
    let budget = text.budget();
    // The start is put back, so that errors count lines from the top.
    let whole = start.as_slice().chain(text);
    match start.trim_ascii_start() {
        [] => Ok(Ok(())),
        start if start.starts_with(PARQUET_MAGIC) => Err(io::Error::other("Parquet must be unzipped first")),
        start if start.starts_with(LFS_POINTER) => Err(io::Error::other("this is a Git LFS pointer, not the data")),
        start if start.contains(&0) => Err(io::Error::other("this is not UTF-8, or UTF-16 with a byte-order mark")),
        [b'[' | b'{', ..] => Ok(json::read(BufReader::new(whole), &budget, nesting, rows)),
        start => table::read(whole, start, &budget, rows),
    }
}
