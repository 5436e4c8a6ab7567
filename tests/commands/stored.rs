//! What earlier versions stored. The samples are never made again: a new format gets a new folder.

use std::fs;
use std::io::Write;

use forage_coordinator::state::{Cluster, Timing};
use forage_core::task::Artifact;
use forage_learner::Trainer;
use forage_model::tensors;
use forage_service::bundle::{self, Listing, Patch};
use serde_json::Value;
use tch::Tensor;

use crate::project::{Project, column};
use crate::support::*;

fn sample() -> Project {
    let project = Project::new();
    copy_folder(&in_project("tests/fixtures/format-1"), &project.path(""));
    copy_folder(&tiny_folder().path, &project.path("tiny-qwen2"));
    project
}

#[test]
fn a_run_of_format_1_resumes_from_its_checkpoint() {
    let project = sample();
    let stderr = project.train("run", &["train.steps=3"]).stderr;
    assert!(stderr.contains("Resuming run"), "{stderr}");
    assert!(!stderr.contains("passing over"), "{stderr}");
    let metrics = project.lines("run/metrics.jsonl");
    let stored = project.lines("metrics.jsonl");
    assert_eq!(column(&metrics, "step"), [1.0, 2.0, 3.0]);
    for (key, value) in stored[1].as_object().unwrap() {
        assert_eq!(&metrics[1][key], value, "{key}");
    }
    assert!(column(&metrics, "logprob_gap_max")[2] < 1e-3);
}

#[test]
fn a_snapshot_of_format_1_is_restored() {
    let snapshot = fs::read(in_project("tests/fixtures/format-1/snapshot.json")).unwrap();
    let mut cluster = Cluster::restore(Some(&snapshot), [], Timing::default()).unwrap();
    assert_eq!(cluster.job("run").unwrap().version(), 3);
    let (_, task) = cluster.lease("run", "actor", Default::default()).unwrap();
    assert_eq!(task.policy.unwrap().version, 3);
}

#[test]
fn indexes_of_format_1_are_searched() {
    let project = sample();
    let encoder = format!("retrieval.encoder={}", tiny_contriever());
    for settings in [&["retrieval.index=bm25"][..], &["retrieval.index=dense", "retrieval.method=dense", &encoder]] {
        let mut arguments = vec!["score", "--data", "turns.jsonl", "--search", "rewrite", "--json"];
        for setting in settings {
            arguments.extend(["--set", setting]);
        }
        let scores: Value = serde_json::from_str(&project.succeed(&arguments).stdout).unwrap();
        assert_eq!(scores["hit_at_3"], 1.0);
    }
}

#[test]
fn a_checkpoint_of_a_newer_format_is_refused() {
    let mut trainer = Trainer::new(Default::default(), tiny(false)).unwrap();
    let mut checkpoint = tensors::from_bytes(&trainer.checkpoint().unwrap()).unwrap();
    checkpoint.insert("format".into(), Tensor::from_slice(&[2.0]));
    let refusal = trainer.load_checkpoint(&checkpoint).unwrap_err();
    assert_eq!(refusal.to_string(), "the checkpoint has format 2, and this version of Forage reads only format 1");
}

fn sample_of_full_tuning() -> Project {
    let project = sample();
    copy_folder(&in_project("tests/fixtures/format-1-full"), &project.path(""));
    for file in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
        let source = tiny_folder().path.join(file);
        if source.exists() {
            fs::copy(source, project.path("speck").join(file)).unwrap();
        }
    }
    project
}

#[test]
fn a_fully_tuned_run_of_format_1_resumes_and_its_patches_apply() {
    let project = sample_of_full_tuning();
    let blobs = project.path("full/state/jobs/run/blobs");
    let blob = |artifact: &Artifact| fs::read(blobs.join(&artifact.sha256)).unwrap();
    let mut patched = Vec::new();
    for file in fs::read_dir(&blobs).unwrap().flatten() {
        // Only some of the blobs are listings.
        if let Ok(listing) = Listing::parse(&fs::read(file.path()).unwrap()) {
            patched.extend(listing.files.into_values().filter(|entry| entry.patches.len() == 1));
        }
    }
    assert!(!patched.is_empty());
    for entry in patched {
        let Patch { base, patch } = &entry.patches[0];
        let mut result = Vec::new();
        bundle::patch::apply(base, &blob(base)[..], &blob(patch), |chunk| result.write_all(chunk)).unwrap();
        assert_eq!(Artifact::of(&result), entry.content);
    }

    let stderr = project.succeed(&["train", "full.toml", "--out", "full", "--set", "train.steps=3"]).stderr;
    assert!(stderr.contains("Resuming full"), "{stderr}");
    assert!(!stderr.contains("passing over"), "{stderr}");
    assert_eq!(column(&project.lines("full/metrics.jsonl"), "step"), [1.0, 2.0, 3.0]);
}
