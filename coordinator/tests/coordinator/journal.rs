//! The journal file after crashes, damage and misuse.

use std::fs;
use std::path::{Path, PathBuf};

use forage_coordinator::journal::{FileJournal, Journal};
use forage_coordinator::state::{Entry, Event};
use forage_core::task::sha256;

fn entries() -> Vec<Entry> {
    (0..3).map(|version| Entry { job: "job".into(), event: Event::Evaluated { version, seconds: 0.1 } }).collect()
}

/// Writes a journal that holds `entries()`, and returns its path.
async fn write_journal(folder: &Path) -> PathBuf {
    let path = folder.join("journal");
    let (mut journal, _) = FileJournal::open(&path).unwrap();
    journal.append(&entries()).await.unwrap();
    path
}

fn error_on_opening(path: &Path) -> String {
    FileJournal::open(path).err().unwrap().problem.to_string()
}

#[tokio::test]
async fn a_crash_at_any_byte_keeps_every_whole_entry() {
    let folder = tempfile::tempdir().unwrap();
    let path = write_journal(folder.path()).await;
    let whole = fs::read(&path).unwrap();
    for length in 0..=whole.len() {
        let cut_short = &whole[..length];
        fs::write(&path, cut_short).unwrap();
        let whole_lines = cut_short.iter().filter(|&&byte| byte == b'\n').count();
        // The first line is the header.
        let whole_entries = whole_lines.saturating_sub(1);

        let (mut journal, history) = FileJournal::open(&path).unwrap();
        assert_eq!(history.entries, entries()[..whole_entries]);
        journal.append(&entries()[whole_entries..]).await.unwrap();
        assert_eq!(fs::read(&path).unwrap(), whole);
    }
}

#[tokio::test]
async fn damage_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = write_journal(folder.path()).await;
    let damaged = fs::read_to_string(&path).unwrap().replace("\"version\":1", "\"version\":7");
    fs::write(&path, &damaged).unwrap();
    assert_eq!(error_on_opening(&path), "line 3 is damaged");
    assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
}

#[tokio::test]
async fn a_second_writer_and_a_newer_format_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = write_journal(folder.path()).await;
    let first_writer = FileJournal::open(&path).unwrap();
    assert_eq!(error_on_opening(&path), "another process is running this job");
    drop(first_writer);

    let header = r#"{"format":2}"#;
    let checksum = &sha256(header.as_bytes())[..16];
    fs::write(&path, format!("{checksum} {header}\n")).unwrap();
    assert!(error_on_opening(&path).starts_with("it has format 2"));
}
