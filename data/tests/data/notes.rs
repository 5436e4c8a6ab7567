//! Tests of reading a profile from text and Markdown notes.

use std::fs;

use forage_data::read_profile;

use crate::files::{TestFile, utf16_le};

const NOTE: &str = "I like\ntea.\n\n## Pets\n- a cat,\n  called Mo\n2. a dog\n\n#hashtag\n# Vegan";

/// Saves a note, and returns the texts of its passages.
fn passage_texts(name: &str, content: impl AsRef<[u8]>) -> Vec<String> {
    let file = TestFile::new(name, content);
    read_profile(file.path()).unwrap().into_iter().map(|passage| passage.text).collect()
}

#[test]
fn a_note_is_split_by_paragraph_and_item_however_it_was_saved() {
    let expected = ["I like tea.", "Pets: a cat, called Mo", "Pets: a dog", "Pets: #hashtag", "Vegan"];
    for line_end in ["\n", "\r\n", "\r"] {
        assert_eq!(passage_texts("me.MD", NOTE.replace('\n', line_end)), expected);
    }
    assert_eq!(passage_texts("me.MD", utf16_le(NOTE)), expected);
}

#[test]
fn a_long_paragraph_becomes_several_passages() {
    let texts = passage_texts("long.txt", "word ".repeat(250));
    let word_counts: Vec<usize> = texts.iter().map(|text| text.split(' ').count()).collect();
    assert_eq!(word_counts, [100, 100, 50]);
}

#[test]
fn a_folder_gives_its_notes_at_any_depth_and_nothing_else() {
    let file = TestFile::new("b.txt", "second");
    let folder = file.folder();
    fs::create_dir(folder.join("a")).unwrap();
    fs::write(folder.join("a/inner.md"), "first").unwrap();
    fs::write(folder.join(".hidden.md"), "no").unwrap();
    fs::write(folder.join("photo.png"), "no").unwrap();
    std::os::unix::fs::symlink(folder, folder.join("a/circle")).unwrap();

    let ids: Vec<String> = read_profile(folder).unwrap().into_iter().map(|passage| passage.id).collect();
    assert_eq!(ids, ["a/inner.md#1", "b.txt#1"]);

    // This note is in Latin-1, which is not valid UTF-8.
    fs::write(folder.join("c.txt"), b"caf\xe9").unwrap();
    assert!(read_profile(folder).unwrap_err().to_string().contains("c.txt"));
}

#[test]
fn a_folder_of_blank_notes_is_refused() {
    let file = TestFile::new("empty.md", " \n");
    assert!(read_profile(file.folder()).unwrap_err().to_string().contains("no text"));
}
