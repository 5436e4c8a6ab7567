use std::fs;
use std::path::{Path, PathBuf};

use forage_coordinator::journal::{Identity, Journal};
use forage_coordinator::state::Event;
use forage_core::task::sha256;

fn identity(seed: u32) -> Identity {
    [("seed".into(), seed.into())].into()
}

fn events() -> Vec<Event> {
    (0..3).map(|version| Event::Evaluated { version, seconds: 0.1 }).collect()
}

fn written(folder: &Path) -> PathBuf {
    let path = folder.join("journal");
    Journal::open(&path, &identity(1)).unwrap().0.append(&events()).unwrap();
    path
}

fn refusal(path: &Path, seed: u32) -> String {
    Journal::open(path, &identity(seed)).err().unwrap().problem.to_string()
}

#[test]
fn a_crash_at_any_byte_keeps_every_whole_event() {
    let folder = tempfile::tempdir().unwrap();
    let path = written(folder.path());
    let whole = fs::read(&path).unwrap();
    for length in 0..=whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let (mut journal, kept) = Journal::open(&path, &identity(1)).unwrap();
        assert_eq!(kept, events()[..whole[..length].iter().filter(|&&byte| byte == b'\n').count().saturating_sub(1)]);
        journal.append(&events()[kept.len()..]).unwrap();
        assert_eq!(fs::read(&path).unwrap(), whole);
    }
}

#[test]
fn damage_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = written(folder.path());
    let damaged = fs::read_to_string(&path).unwrap().replace("\"version\":1", "\"version\":7");
    fs::write(&path, &damaged).unwrap();
    assert_eq!(refusal(&path, 1), "line 3 is damaged");
    assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
}

#[test]
fn another_job_a_second_writer_and_a_newer_format_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = written(folder.path());
    assert!(refusal(&path, 2).contains("seed was 1 and is now 2"));

    let held = Journal::open(&path, &identity(1)).unwrap();
    assert_eq!(refusal(&path, 1), "another process is running this job");
    drop(held);

    let header = r#"{"format":2}"#;
    fs::write(&path, format!("{} {header}\n", &sha256(header.as_bytes())[..16])).unwrap();
    assert!(refusal(&path, 1).starts_with("it has format 2"));
}
