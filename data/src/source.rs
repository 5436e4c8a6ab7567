//! Opens files as people save them, and streams their JSON rows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::de::{Deserializer as _, SeqAccess, Visitor};
use serde_json::{Deserializer, Value};
use sha2::{Digest, Sha256};

use crate::DataError;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The file as UTF-8, through gzip and a byte-order mark if it has them. Invalid UTF-8 is left for the reader to refuse.
fn open(path: &Path) -> io::Result<impl BufRead> {
    let mut file = BufReader::new(File::open(path)?);
    let bytes: Box<dyn Read> =
        if file.fill_buf()?.starts_with(&GZIP_MAGIC) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

pub fn read_text(path: &Path) -> Result<String, DataError> {
    open(path).and_then(io::read_to_string).map_err(|cause| DataError::in_file(path, cause))
}

pub fn file_sha256(path: &Path) -> Result<String, DataError> {
    let mut hasher = Sha256::new();
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut hasher))
        .map_err(|cause| DataError::in_file(path, cause))?;
    Ok(hex::encode(hasher.finalize()))
}

/// Passes on each element of a JSON array, or each line of JSON Lines, holding one at a time.
pub(crate) fn for_each_row(
    path: &Path,
    visit: impl FnMut(Value, usize) -> Result<(), String>,
) -> Result<(), DataError> {
    let mut reader = open(path).map_err(|cause| DataError::in_file(path, cause))?;
    let blank = take_blank(&mut reader).map_err(|cause| DataError::in_file(path, cause))?;
    let is_array = reader.fill_buf().is_ok_and(|start| start.starts_with(b"["));
    // The blank start is put back, so that errors count lines from the top.
    let mut json = Deserializer::from_reader(BufReader::new(blank.as_slice().chain(reader)));

    let mut rows = Rows { visit, done: 0, refusal: None };
    let outcome = if is_array {
        json.deserialize_seq(&mut rows).and_then(|()| json.end())
    } else {
        json.into_iter().try_for_each(|row| rows.accept(row?))
    };
    let cause = match outcome {
        Ok(()) if rows.done == 0 => return Err(DataError::in_file(path, "the file has no rows")),
        Ok(()) => return Ok(()),
        Err(error) if error.is_eof() => format!("the file ends too soon, at line {}", error.line()),
        Err(error) if error.is_io() => error.to_string(),
        Err(error) => rows.refusal.unwrap_or_else(|| format!("not valid JSON: {error}")),
    };
    Err(DataError { path: path.to_owned(), row: Some(rows.done + 1), cause })
}

fn take_blank(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut blank = Vec::new();
    while let Some(&byte) = reader.fill_buf()?.first().filter(|byte| byte.is_ascii_whitespace()) {
        blank.push(byte);
        reader.consume(1);
    }
    Ok(blank)
}

struct Rows<Visit> {
    visit: Visit,
    done: usize,
    refusal: Option<String>,
}

impl<Visit: FnMut(Value, usize) -> Result<(), String>> Rows<Visit> {
    fn accept<E: serde::de::Error>(&mut self, row: Value) -> Result<(), E> {
        (self.visit)(row, self.done + 1).map_err(|cause| E::custom(self.refusal.insert(cause)))?;
        self.done += 1;
        Ok(())
    }
}

impl<'de, Visit: FnMut(Value, usize) -> Result<(), String>> Visitor<'de> for &mut Rows<Visit> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an array of rows")
    }

    fn visit_seq<Array: SeqAccess<'de>>(self, mut array: Array) -> Result<(), Array::Error> {
        while let Some(row) = array.next_element()? {
            self.accept(row)?;
        }
        Ok(())
    }
}
