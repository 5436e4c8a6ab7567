#![cfg(test)]

mod formats;
mod notes;
mod properties;
mod readers;
mod recipes;

use std::path::{Path, PathBuf};

use tempfile::TempDir;

fn saved(name: &str, content: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    (folder, path)
}

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../recipes").join(name)
}
