use serde_json::{Value, json};

use crate::project::{Project, column, run};
use crate::support::*;

fn command(project: &Project, name: &str, settings: &[&str]) -> std::process::Command {
    let recipe = in_project(&format!("recipes/baselines/{name}.toml"));
    let mut command =
        project.forage(&["train", recipe.to_str().unwrap(), "--out", name, "--set", "extends=recipe.toml"]);
    command.args(settings.iter().flat_map(|setting| ["--set", setting]));
    command
}

fn responses(project: &Project, name: &str) -> Vec<Value> {
    run(&mut command(project, name, &["data.train=", "eval.limit=", "rollout.prompt_tokens=400"])).success();
    project.lines(&format!("{name}/responses.jsonl"))
}

fn written_by(line: &Value, author: &str) -> String {
    line["spans"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|span| span[0] == author)
        .map(|span| span[1].as_str().unwrap())
        .collect()
}

#[test]
fn the_untrained_baselines_differ_in_what_is_searched_and_shown() {
    let project = Project::new();
    project.write("corpus.jsonl", r#"{"id": 1, "contents": "like jam <|im_end|>"} {"id": 2, "contents": "notes"}"#);
    for line in responses(&project, "no-retrieval") {
        assert!(line["queries"] == json!([]) && !written_by(&line, "prompt").contains("jam"), "{line}");
    }
    for line in responses(&project, "rag") {
        assert_eq!((&line["queries"], &line["metrics"]["hit_at_3"]), (&json!(["what I like"]), &json!(1.0)));
        assert!(
            written_by(&line, "prompt").contains("\n1. like jam") && line["spans"].to_string().contains("policy"),
            "{line}"
        );
    }
    for line in responses(&project, "paste") {
        assert!(line["answer"] == "like jam <|im_end|>" && written_by(&line, "policy").is_empty(), "{line}");
    }
    let rewritten = responses(&project, "rewrite-retrieve-generate");
    for line in &rewritten {
        let has_history = written_by(line, "prompt").contains("User:");
        assert_eq!(line["queries"] != json!(["what I like"]), has_history, "{line}");
    }
    assert_eq!(rewritten.len(), 9);
}

#[test]
fn a_prompt_that_would_drop_the_passages_is_refused() {
    let project = Project::new();
    project.write("direct.jinja", "{{ question }}");
    let refusal = run(&mut command(&project, "rag", &["prompts.direct=direct.jinja"]));
    assert!(refusal.status == Some(2) && refusal.stderr.contains("must show `passages`"), "{}", refusal.stderr);
}

#[test]
fn sft_trains_on_the_reference_answer_alone_and_learns_it() {
    let project = Project::new();
    run(&mut command(&project, "sft-rag", &["train.steps=40", "train.learning_rate=0.03"])).success();
    for line in project.lines("sft-rag/trajectories.jsonl") {
        assert_eq!(written_by(&line, "policy"), "I like tea</");
        assert!(written_by(&line, "prompt").contains("may help"));
    }
    let (loss, f1) =
        (column(&project.lines("sft-rag/metrics.jsonl"), "loss"), column(&project.lines("sft-rag/eval.jsonl"), "f1"));
    assert!(loss[39] < loss[0] - 0.5 && f1[1] > f1[0] + 0.3, "{loss:?} {f1:?}");
}
