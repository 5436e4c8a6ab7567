use std::fs;

use forage_data::read_profile;

use crate::saved;

const NOTE: &str = "I like\ntea.\n\n## Pets\n- a cat,\n  called Mo\n2. a dog\n\n#hashtag\n# Vegan";

fn texts(path: &std::path::Path) -> Vec<String> {
    read_profile(path).unwrap().into_iter().map(|passage| passage.text).collect()
}

#[test]
fn a_note_is_split_by_paragraph_and_item_however_it_was_saved() {
    let utf16: Vec<u8> = format!("\u{feff}{NOTE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let line_ends = ["\n", "\r\n", "\r"].map(|end| NOTE.replace('\n', end).into_bytes());
    for content in line_ends.into_iter().chain([utf16]) {
        assert_eq!(
            texts(&saved("me.MD", content).1),
            ["I like tea.", "Pets: a cat, called Mo", "Pets: a dog", "Pets: #hashtag", "Vegan"]
        );
    }
    let long = texts(&saved("long.txt", "word ".repeat(250)).1);
    assert_eq!(Vec::from_iter(long.iter().map(|text| text.split(' ').count())), [100, 100, 50]);
}

#[test]
fn a_folder_gives_its_notes_at_any_depth_and_nothing_else() {
    let (folder, _) = saved("b.txt", "second");
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("a")).unwrap();
    for (name, text) in [("a/inner.md", "first"), (".hidden.md", "no"), ("photo.png", "no")] {
        fs::write(path(name), text).unwrap();
    }
    std::os::unix::fs::symlink(folder.path(), path("a/circle")).unwrap();
    let ids = Vec::from_iter(read_profile(folder.path()).unwrap().into_iter().map(|passage| passage.id));
    assert_eq!(ids, ["a/inner.md#1", "b.txt#1"]);

    fs::write(path("c.txt"), b"caf\xe9").unwrap();
    assert!(read_profile(folder.path()).unwrap_err().to_string().contains("c.txt"));
    assert!(read_profile(saved("empty.md", " \n").0.path()).unwrap_err().to_string().contains("no text"));
}
