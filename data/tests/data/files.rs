//! Makes the files that the tests read.

use std::io::Write;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// A file in a temporary folder of its own. The folder is deleted when this is dropped.
pub struct TestFile {
    folder: TempDir,
    path: PathBuf,
}

impl TestFile {
    pub fn new(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        Self { folder, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

/// The absolute form of a path that is relative to the repository's root.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The text in little-endian UTF-16, after a byte-order mark.
pub fn utf16_le(text: &str) -> Vec<u8> {
    format!("{BYTE_ORDER_MARK}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The text in big-endian UTF-16, after a byte-order mark.
pub fn utf16_be(text: &str) -> Vec<u8> {
    format!("{BYTE_ORDER_MARK}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect()
}
