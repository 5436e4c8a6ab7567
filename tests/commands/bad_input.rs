//! What `forage train` says about bad input.

use std::fs;

use serde_json::json;

use crate::project::{Project, run};
use crate::support::*;

#[test]
fn bad_input_gets_one_message_before_any_training() {
    let project = Project::new();
    copy_folder(&tiny_folder().path, &project.path("gpt2"));
    project.write("gpt2/config.json", r#"{"model_type": "gpt2"}"#);
    fs::copy(project.path("turns.jsonl"), project.path("malformed.jsonl")).unwrap();
    project.append("malformed.jsonl", json!({"Conversation_no": 20, "Turn_no": 1, "Question": {}}));
    project.write("broken.jinja", "{% if %}");

    let cases = [
        ("data.train=absent.json", "absent.json: No such file"),
        ("data.eval=malformed.jsonl", "malformed.jsonl: row 10: `Question`: expected text, but found an object"),
        ("retrieval.corpus=turns.jsonl", "turns.jsonl: row 1: unknown layout: expected passages"),
        ("model.name=gpt2", "gpt2/config.json: unsupported architecture: model_type is \"gpt2\""),
        ("model.name=./nowhere", "model \"./nowhere\": no such folder"),
        ("model.name=someone/uncached", "not in the cache while HF_HUB_OFFLINE is set"),
        ("model.adapter=gpt2", "gpt2/adapter_config.json: No such file"),
        ("model.device=tpu", "device \"tpu\": expected cpu"),
        ("train.step=3", "unknown key train.step; did you mean train.steps?"),
        ("prompts.search=broken.jinja", "prompts.search: syntax error"),
        ("rollout.turn_tokens=2000", "but the model's context holds 2048"),
        (
            "rollout.prompt_tokens=5",
            "turns.jsonl: no row can be used: 9 with a prompt longer than rollout.prompt_tokens",
        ),
    ];
    for (setting, expected) in cases {
        let outcome = run(project.command("out", &[setting]).env("HF_HUB_OFFLINE", "1"));
        assert_eq!(outcome.status, Some(2), "{setting}: {}", outcome.stderr);
        assert_eq!(outcome.stderr.lines().count(), 1, "{setting}: {}", outcome.stderr);
        assert!(outcome.stderr.contains(expected), "{setting}: {}", outcome.stderr);
        assert!(!project.path("out").exists());
    }
}

#[test]
fn someone_elses_files_are_not_overwritten() {
    let project = Project::new();
    project.write("metrics.jsonl", "mine");
    let outcome = run(&mut project.command(".", &[]));
    assert_eq!(outcome.status, Some(2), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("already holds metrics.jsonl"), "{}", outcome.stderr);
    assert_eq!(fs::read_to_string(project.path("metrics.jsonl")).unwrap(), "mine");
}
