//! Resuming a run after a signal, a damaged checkpoint or a full disk.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::Value;

use crate::project::{Project, run};
use crate::support::*;

/// Settings under which two runs give the same bits.
const REPEATABLE: [&str; 5] = [
    "deterministic=true",
    "model.threads=1",
    "train.steps=24",
    "train.baseline=contrast",
    "learner.checkpoint_every=5",
];

/// How a signalled run ended.
struct Stopped {
    status: Option<i32>,
    last_line: String,
}

/// Starts a run, and sends it a signal once a line of its output starts with `cue`.
fn stop_at(project: &Project, cue: &str, signal_name: &str) -> Stopped {
    let mut child = project.command("out", &REPEATABLE).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with(cue)), "{cue} never came");
    signal(&child, signal_name);
    let last_line = lines.last().unwrap_or_default();
    Stopped { status: child.wait().unwrap().code(), last_line }
}

#[test]
fn interrupted_and_killed_runs_resume_to_the_same_bits() {
    let project = Project::new();
    project.train("undisturbed", &REPEATABLE);
    let interrupted = stop_at(&project, "warm start 3/", "INT");
    assert_eq!(interrupted.status, Some(130));
    assert_eq!(interrupted.last_line, "Stopped. Run the same command to resume.");
    assert_eq!(stop_at(&project, "step 1/", "KILL").status, None);
    assert_eq!(stop_at(&project, "step ", "TERM").status, Some(130));
    assert_eq!(stop_at(&project, "step 14/", "KILL").status, None);
    assert!(project.train("out", &REPEATABLE).stderr.starts_with("Resuming out"));
    project.assert_same_run("out", "undisturbed");

    assert!(project.train("out", &REPEATABLE).stdout.contains("Held-out reward"), "a finished run only reports");
    project.assert_same_run("out", "undisturbed");
}

#[test]
fn a_damaged_checkpoint_is_passed_over_for_the_one_before() {
    let project = Project::new();
    let with_steps = |steps| [&REPEATABLE[..], &["eval.limit=0", steps]].concat();
    project.train("undisturbed", &with_steps("train.steps=24"));
    project.train("out", &with_steps("train.steps=10"));
    let journal = fs::read_to_string(project.path("out/state/journal")).unwrap();
    let last_commit = journal.lines().rfind(|line| line.contains("committed")).unwrap();
    let (_checksum, event) = last_commit.split_once(' ').unwrap();
    let event: Value = serde_json::from_str(event).unwrap();
    let sha256 = event["committed"]["checkpoint"]["sha256"].as_str().unwrap();
    let checkpoint = project.path("out/state/jobs/run/blobs").join(sha256);
    let mut bytes = fs::read(&checkpoint).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(checkpoint, bytes).unwrap();

    let resumed = project.train("out", &with_steps("train.steps=24"));
    assert!(resumed.stderr.contains("passing over the checkpoint of version 22"));
    project.assert_same_run("out", "undisturbed");
}

#[test]
fn a_run_is_not_resumed_with_other_settings_or_data() {
    let project = Project::new();
    project.train("out", &["train.steps=2"]);
    let metrics = project.lines("out/metrics.jsonl");
    let refusal = |settings: &[&str]| {
        let outcome = run(&mut project.command("out", settings));
        assert_eq!(outcome.status, Some(2));
        assert_eq!(project.lines("out/metrics.jsonl"), metrics);
        outcome.stderr
    };
    assert!(refusal(&["seed=2"]).contains("seed was 1 and is now 2"));
    assert!(refusal(&["train.steps=1"]).contains("already made 2 steps"));
    project.append("corpus.jsonl", serde_json::json!({"id": 3, "contents": "new"}));
    assert!(refusal(&[]).contains("the checksum of retrieval.corpus was"));
}

#[test]
fn a_run_folder_resumes_after_it_is_moved_with_its_data() {
    let first = Project::new();
    let second = Project::new();
    first.train("out", &["train.steps=1"]);
    copy_folder(&first.path("out/state"), &second.path("out/state"));
    second.train("out", &["train.steps=2", "actor.kv_cache_mb=8"]);
    assert_eq!(second.lines("out/metrics.jsonl")[..1], first.lines("out/metrics.jsonl"));
}

/// A limit on the size of files stands in for a full disk. Weights fit under it, and a checkpoint does not.
#[test]
fn a_full_disk_stops_the_run_with_the_cause_and_it_resumes() {
    let project = Project::new();
    project.train("undisturbed", &REPEATABLE);
    let train = project.command("out", &REPEATABLE);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 160; exec \"$@\"", "sh"])
        .arg(train.get_program())
        .args(train.get_args());
    let outcome = run(limited.current_dir(project.path("")));
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("the artifact store: File too large"), "{}", outcome.stderr);
    assert!(project.train("out", &REPEATABLE).stderr.starts_with("Resuming out"));
    project.assert_same_run("out", "undisturbed");
}
