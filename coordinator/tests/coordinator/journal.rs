use std::fs;
use std::path::{Path, PathBuf};

use forage_coordinator::journal::{FileJournal, Journal};
use forage_coordinator::state::{Entry, Event};
use forage_core::task::sha256;

fn entries() -> Vec<Entry> {
    (0..3).map(|version| Entry { job: "job".into(), event: Event::Evaluated { version, seconds: 0.1 } }).collect()
}

async fn written(folder: &Path) -> PathBuf {
    let path = folder.join("journal");
    FileJournal::open(&path).unwrap().0.append(&entries()).await.unwrap();
    path
}

fn refusal(path: &Path) -> String {
    FileJournal::open(path).err().unwrap().problem.to_string()
}

#[tokio::test]
async fn a_crash_at_any_byte_keeps_every_whole_entry() {
    let folder = tempfile::tempdir().unwrap();
    let path = written(folder.path()).await;
    let whole = fs::read(&path).unwrap();
    for length in 0..=whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let (mut journal, kept) = FileJournal::open(&path).unwrap();
        assert_eq!(
            kept.entries,
            entries()[..whole[..length].iter().filter(|&&byte| byte == b'\n').count().saturating_sub(1)]
        );
        journal.append(&entries()[kept.entries.len()..]).await.unwrap();
        assert_eq!(fs::read(&path).unwrap(), whole);
    }
}

#[tokio::test]
async fn damage_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = written(folder.path()).await;
    let damaged = fs::read_to_string(&path).unwrap().replace("\"version\":1", "\"version\":7");
    fs::write(&path, &damaged).unwrap();
    assert_eq!(refusal(&path), "line 3 is damaged");
    assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
}

#[tokio::test]
async fn a_second_writer_and_a_newer_format_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = written(folder.path()).await;
    let held = FileJournal::open(&path).unwrap();
    assert_eq!(refusal(&path), "another process is running this job");
    drop(held);

    let header = r#"{"format":2}"#;
    fs::write(&path, format!("{} {header}\n", &sha256(header.as_bytes())[..16])).unwrap();
    assert!(refusal(&path).starts_with("it has format 2"));
}
