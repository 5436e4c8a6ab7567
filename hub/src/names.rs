//! Checks names before they become part of a URL or of a path in the cache.

use crate::error::Cause;

/// Whether `text` is safe both as one segment of a URL and as a file's name.
pub(crate) fn is_safe_segment(text: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    text.starts_with(char::is_alphanumeric) && text.chars().all(is_allowed)
}

/// Refuses a file's path that would leave its snapshot's folder, or change the meaning of a URL.
pub(crate) fn check_file_name(file: &str) -> Result<(), Cause> {
    for segment in file.split('/') {
        if matches!(segment, "" | "." | "..") || segment.contains(['?', '#', '%', '\\']) {
            return Err(format!("{file:?} is not the path of a file on the hub").into());
        }
    }
    Ok(())
}
