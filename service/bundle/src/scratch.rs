//! Temporary files on the local disk. They have no name, so a crash leaves nothing behind.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Seek, Write};

use forage_core::task::Artifact;
use tonic::Status;

/// A temporary file, with the checksum of what it holds.
pub(crate) struct LocalFile {
    pub content: Artifact,
    pub file: File,
}

/// Creates a temporary file that holds `bytes`.
pub(crate) fn write(bytes: &[u8]) -> Result<File, Status> {
    let mut file = tempfile::tempfile().map_err(failure)?;
    file.write_all(bytes).map_err(failure)?;
    Ok(file)
}

/// Moves to the start of a file, and returns the file for reading.
pub(crate) fn rewound(mut file: &File) -> io::Result<&File> {
    file.rewind()?;
    Ok(file)
}

/// Runs slow work on temporary files outside the async runtime's threads.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let outcome = tokio::task::spawn_blocking(work).await.map_err(failure)?;
    outcome.map_err(failure)
}

/// The error for a temporary file. It names the folder, since the usual cause is a full disk.
pub(crate) fn failure(cause: impl Display) -> Status {
    Status::resource_exhausted(format!("a working file in {}: {cause}", std::env::temp_dir().display()))
}
