//! Reads a file's text, whether or not it is gzipped or in UTF-16, and computes a file's checksum.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use sha2::{Digest, Sha256};

use super::limits::LimitedReader;
use crate::error::DataError;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// Unzips a gzipped file, converts UTF-16 to UTF-8, and removes a byte-order mark.
///
/// Invalid UTF-8 passes through unchanged, so that the parser can refuse it and name the row.
pub(super) fn decode(mut file: BufReader<File>) -> io::Result<BufReader<impl Read>> {
    let is_gzipped = file.fill_buf()?.starts_with(GZIP_MAGIC);
    let bytes: Box<dyn Read> = if is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::new(text))
}

/// Reads a whole text file, which may be gzipped or in UTF-16. It has the same size limit as one row.
pub fn read_text(path: &Path) -> Result<String, DataError> {
    let read = || {
        let file = BufReader::new(File::open(path)?);
        io::read_to_string(LimitedReader::new(decode(file)?))
    };
    read().map_err(|cause| DataError::in_file(path, cause))
}

/// The SHA-256 of a file's bytes, in hexadecimal.
pub fn file_sha256(path: &Path) -> Result<String, DataError> {
    let mut file = File::open(path).map_err(|cause| DataError::in_file(path, cause))?;
    let mut hasher = Sha256::new();
    io::copy(&mut file, &mut hasher).map_err(|cause| DataError::in_file(path, cause))?;
    Ok(hex::encode(hasher.finalize()))
}
