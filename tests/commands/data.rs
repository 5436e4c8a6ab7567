//! `forage data show` and `forage data rewrite`.

use std::fs;

use forage_core::task::sha256;
use serde_json::json;

use crate::http;
use crate::project::{Project, parse_lines, run};
use crate::support::*;

// The values of HF_HUB_OFFLINE.
const ONLINE: &str = "0";
const OFFLINE: &str = "1";

#[test]
fn show_prints_a_line_per_example_that_reads_back_the_same() {
    let project = Project::new();
    let sample = in_project("recipes/data/synthetic-eval.jsonl");
    let shown = project.succeed(&["data", "show", sample.to_str().unwrap(), "turns.jsonl"]).stdout;
    let keys = ["id", "question", "history", "answers", "rewrite", "gold_passages", "profile", "narrative", "rubric"];
    assert!(parse_lines(&shown)[88].as_object().unwrap().keys().eq(keys));
    assert_eq!(shown.lines().count(), 89);
    project.write("shown.jsonl", &shown);
    assert_eq!(project.succeed(&["data", "show", "shown.jsonl"]).stdout, shown);
}

#[test]
fn a_data_set_on_the_hub_is_fetched_once() {
    let project = Project::new();
    let content = fs::read(project.path("turns.jsonl")).unwrap();
    let hub = http::serve(move |request, _| match request.split(' ').nth(1).unwrap() {
        "/datasets/team/talks/resolve/main/data/dev.json" | "/datasets/team/talks/resolve/c0ffee/data/dev.json" => {
            (200, format!("x-repo-commit: c0ffee\r\netag: \"{}\"\r\n", sha256(&content)), content.clone())
        }
        _ => (404, String::new(), Vec::new()),
    });
    let show = |file: &str, offline: &str| {
        let mut command = project.forage(&["data", "show", &format!("hf://datasets/team/talks/{file}")]);
        run(command.env("HF_ENDPOINT", &hub).env("HF_HUB_CACHE", project.path("cache")).env("HF_HUB_OFFLINE", offline))
    };
    let expected = project.succeed(&["data", "show", "turns.jsonl"]).stdout;
    assert_eq!(show("data/dev.json", ONLINE).stdout, expected);
    assert_eq!(show("data/dev.json", OFFLINE).stdout, expected);
    assert!(show("absent.json", ONLINE).stderr.contains("absent.json: the data set has no such file"));
}

#[test]
fn rewrite_fills_in_only_what_is_missing_and_says_who_wrote_it() {
    let project = Project::new();
    from_hub(SMOL);
    let history = json!([{"role": "user", "text": "Who wrote Dune?"}, {"role": "assistant", "text": "Frank Herbert."}]);
    let rows = json!([
        {"id": "kept", "question": "When?", "history": history, "rewrite": "When was Dune written?"},
        {"id": "first", "question": "Who wrote Dune?"},
        {"id": "made", "question": "Where was he born?", "history": history},
        {"id": "long", "question": "why ".repeat(3000), "history": history},
    ]);
    project.write("rows.json", &rows.to_string());
    let outcome = project.succeed(&["data", "rewrite", "rows.json", "--model", SMOL]);
    let lines = parse_lines(&outcome.stdout);
    let authors: Vec<_> = lines.iter().map(|line| &line["rewrite_model"]).collect();
    assert_eq!(json!(authors), json!([null, "(the question itself)", SMOL, null]));
    assert_eq!(lines[0]["rewrite"], rows[0]["rewrite"]);
    assert_eq!(lines[1]["rewrite"], rows[1]["question"]);
    assert_eq!(lines[2]["rewrite"].as_str().unwrap().lines().count(), 1);
    assert!(outcome.stderr.contains("Filled in 2 rewrites in 4 rows. 1 rows still have none"), "{}", outcome.stderr);
}
