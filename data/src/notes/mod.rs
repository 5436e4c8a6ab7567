//! Reads a person's profile from their text or Markdown notes.

mod split;

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};

use forage_core::example::Passage;

use self::split::split_into_passages;
use crate::corpus::read_corpus;
use crate::error::DataError;
use crate::source::read_text;

const NOTE_EXTENSIONS: [&str; 3] = ["md", "markdown", "txt"];

/// Reads a profile from a folder of notes, from one note, or from a file of passages in a corpus's layout.
pub fn read_profile(path: &Path) -> Result<Vec<Passage>, DataError> {
    let notes = if path.is_dir() {
        find_notes(path)?
    } else if has_note_extension(path) {
        vec![path.to_owned()]
    } else {
        return read_corpus(path);
    };

    let mut passages = Vec::new();
    for note in notes {
        let text = read_text(&note)?;
        if text.contains('\0') {
            return Err(DataError::in_file(&note, "it is not text"));
        }
        let name = note_name(&note, path).display();
        for (index, text) in split_into_passages(&text).into_iter().enumerate() {
            passages.push(Passage { id: format!("{name}#{}", index + 1), text });
        }
    }
    if passages.is_empty() {
        return Err(DataError::in_file(path, "there is no text in any .md, .markdown or .txt file"));
    }
    Ok(passages)
}

/// A note's path within the profile's folder, or its whole path if the profile is that one note.
fn note_name<'a>(note: &'a Path, profile: &Path) -> &'a Path {
    match note.strip_prefix(profile) {
        Ok(relative) if relative.file_name().is_some() => relative,
        _ => note,
    }
}

fn has_note_extension(path: &Path) -> bool {
    let Some(extension) = path.extension() else { return false };
    NOTE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// The notes at any depth under `folder`, sorted by path. Hidden files and folders are skipped.
fn find_notes(folder: &Path) -> Result<Vec<PathBuf>, DataError> {
    let entries = list_folder(folder).map_err(|cause| DataError::in_file(folder, cause))?;
    let mut notes = Vec::new();
    for entry in entries {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if is_hidden {
            continue;
        }
        let path = entry.path();
        // `file_type` does not follow links. A link to a folder is skipped, because it could lead in a circle.
        let is_folder = entry.file_type().is_ok_and(|file_type| file_type.is_dir());
        if is_folder {
            notes.extend(find_notes(&path)?);
        } else if has_note_extension(&path) && path.is_file() {
            notes.push(path);
        }
    }
    notes.sort();
    Ok(notes)
}

fn list_folder(folder: &Path) -> io::Result<Vec<DirEntry>> {
    fs::read_dir(folder)?.collect()
}
