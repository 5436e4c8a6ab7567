//! A person's profile as they keep it: text or Markdown notes.

use std::fs;
use std::path::{Path, PathBuf};

use forage_core::example::Passage;

use crate::{DataError, read_corpus, read_text};

const EXTENSIONS: [&str; 3] = ["md", "markdown", "txt"];
/// A longer paragraph becomes several passages, so that its end is not lost to an observation's limit.
const PASSAGE_WORDS: usize = 100;

/// A folder of notes, one note, or a file of passages as for a corpus.
pub fn read_profile(path: &Path) -> Result<Vec<Passage>, DataError> {
    if !path.is_dir() && !is_note(path) {
        return read_corpus(path);
    }
    let mut passages = Vec::new();
    for note in notes(path)? {
        let text = read_text(&note)?;
        if text.contains('\0') {
            return Err(DataError::in_file(&note, "it is not text"));
        }
        let name = note.strip_prefix(path).ok().filter(|name| name.file_name().is_some()).unwrap_or(&note).display();
        passages.extend(
            split(&text).into_iter().zip(1..).map(|(text, number)| Passage { id: format!("{name}#{number}"), text }),
        );
    }
    if passages.is_empty() {
        return Err(DataError::in_file(path, "there is no text in any .md, .markdown or .txt file"));
    }
    Ok(passages)
}

fn is_note(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// In the order of their names. Hidden files are passed over, and so are links to folders, which could go in a circle.
fn notes(path: &Path) -> Result<Vec<PathBuf>, DataError> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut found = Vec::new();
    for entry in entries.map_err(|cause| DataError::in_file(path, cause))? {
        let (path, is_folder) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && (is_folder || is_note(&path) && path.is_file()) {
            found.extend(notes(&path)?);
        }
    }
    found.sort();
    Ok(found)
}

/// A passage for each paragraph and each item of a list, led by the heading that it stands under.
fn split(text: &str) -> Vec<String> {
    let (mut heading, mut paragraphs, mut is_open) = ("", Vec::<(&str, Vec<&str>)>::new(), false);
    // A heading is a passage itself, until some text comes under it.
    let mut is_bare = false;
    for line in text.split_terminator('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')).map(str::trim) {
        let title = line.strip_prefix('#').and_then(|rest| rest.trim_start_matches('#').strip_prefix(' '));
        let item = ["- ", "* ", "+ "].iter().find_map(|bullet| line.strip_prefix(bullet));
        let item = item
            .or_else(|| line.split_once(". ").filter(|(number, _)| number.parse::<u8>().is_ok()).map(|(_, rest)| rest));
        let words = item.unwrap_or(line).split_whitespace();
        match (title, paragraphs.last_mut()) {
            (Some(title), _) => {
                (heading, is_open, is_bare) = (title.trim(), false, true);
                paragraphs.push(("", title.split_whitespace().collect()));
            }
            _ if line.is_empty() => is_open = false,
            (_, Some((_, paragraph))) if is_open && item.is_none() => paragraph.extend(words),
            _ => {
                paragraphs.pop_if(|_| is_bare);
                paragraphs.push((heading, words.collect()));
                (is_open, is_bare) = (true, false);
            }
        }
    }
    let passage = |heading: &str, words: &[&str]| match heading {
        "" => words.join(" "),
        _ => format!("{heading}: {}", words.join(" ")),
    };
    let passages =
        paragraphs.iter().flat_map(|(heading, words)| words.chunks(PASSAGE_WORDS).map(|words| passage(heading, words)));
    passages.collect()
}
