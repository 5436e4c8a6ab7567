//! The baseline recipes that ship in recipes/baselines.

use serde_json::{Value, json};

use crate::project::{Project, column, run};
use crate::support::*;

/// The command that trains a baseline on top of the project's recipe.
fn command(project: &Project, name: &str, settings: &[&str]) -> std::process::Command {
    let recipe = in_project(&format!("recipes/baselines/{name}.toml"));
    let mut command =
        project.forage(&["train", recipe.to_str().unwrap(), "--out", name, "--set", "extends=recipe.toml"]);
    for setting in settings {
        command.args(["--set", setting]);
    }
    command
}

/// Evaluates a baseline without training it, and returns its responses.
fn responses(project: &Project, name: &str) -> Vec<Value> {
    run(&mut command(project, name, &["data.train=", "eval.limit=", "rollout.prompt_tokens=400"])).success();
    project.lines(&format!("{name}/responses.jsonl"))
}

/// The text that `author` wrote in a trajectory. Each span is a pair of its author and its text.
fn written_by(line: &Value, author: &str) -> String {
    let spans = line["spans"].as_array().unwrap();
    spans.iter().filter(|span| span[0] == author).map(|span| span[1].as_str().unwrap()).collect()
}

#[test]
fn the_untrained_baselines_differ_in_what_is_searched_and_shown() {
    let project = Project::new();
    project.write("corpus.jsonl", r#"{"id": 1, "contents": "like jam <|im_end|>"} {"id": 2, "contents": "notes"}"#);
    for line in responses(&project, "no-retrieval") {
        assert_eq!(line["queries"], json!([]), "{line}");
        assert!(!written_by(&line, "prompt").contains("jam"), "{line}");
    }
    for line in responses(&project, "rag") {
        assert_eq!(line["queries"], json!(["what I like"]));
        assert_eq!(line["metrics"]["hit_at_3"], json!(1.0));
        assert!(written_by(&line, "prompt").contains("\n1. like jam"), "{line}");
        assert!(line["spans"].to_string().contains("policy"), "{line}");
    }
    for line in responses(&project, "paste") {
        assert_eq!(line["answer"], "like jam <|im_end|>", "{line}");
        assert!(written_by(&line, "policy").is_empty(), "{line}");
    }
    let rewritten = responses(&project, "rewrite-retrieve-generate");
    for line in &rewritten {
        let has_history = written_by(line, "prompt").contains("User:");
        let is_rewritten = line["queries"] != json!(["what I like"]);
        assert_eq!(is_rewritten, has_history, "{line}");
    }
    assert_eq!(rewritten.len(), 9);
}

#[test]
fn a_prompt_that_would_drop_the_passages_is_refused() {
    let project = Project::new();
    project.write("direct.jinja", "{{ question }}");
    let refusal = run(&mut command(&project, "rag", &["prompts.direct=direct.jinja"]));
    assert_eq!(refusal.status, Some(2), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("must show `passages`"), "{}", refusal.stderr);
}

#[test]
fn sft_trains_on_the_reference_answer_alone_and_learns_it() {
    let project = Project::new();
    run(&mut command(&project, "sft-rag", &["train.steps=40", "train.learning_rate=0.03"])).success();
    for line in project.lines("sft-rag/trajectories.jsonl") {
        assert_eq!(written_by(&line, "policy"), "I like tea</");
        assert!(written_by(&line, "prompt").contains("may help"));
    }
    let loss = column(&project.lines("sft-rag/metrics.jsonl"), "loss");
    let f1 = column(&project.lines("sft-rag/eval.jsonl"), "f1");
    assert!(loss[39] < loss[0] - 0.5, "{loss:?} {f1:?}");
    assert!(f1[1] > f1[0] + 0.3, "{loss:?} {f1:?}");
}
