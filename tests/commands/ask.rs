//! `forage ask`.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::project::{Project, parse_lines, run};

const SEARCHES: [&str; 2] = ["--set", "rollout.min_searches=1"];

#[test]
fn it_answers_as_an_evaluation_does_and_streams_that_episode() {
    let project = Project::new();
    project.train("out", &["train.steps=2", "eval.temperature=0", "eval.limit=", "rollout.min_searches=1"]);
    let responses = project.lines("out/responses.jsonl");
    let evaluated = responses.iter().rfind(|line| line["example_id"] == "0_1").unwrap();
    let asked: Value = serde_json::from_str(&project.succeed(&["ask", "out", "what I like", "--json"]).stdout).unwrap();
    assert_eq!(asked["answer"], evaluated["answer"]);
    assert_eq!(asked["queries"], evaluated["queries"]);

    let after_prompt = &evaluated["spans"].as_array().unwrap()[1..];
    let mut episode: String = after_prompt.iter().map(|span| span[1].as_str().unwrap()).collect();
    if evaluated["answer"].is_null() {
        episode.push_str("(It gave no answer.)");
    }
    let plain = |text: &str| text.replace("<|im_end|>", "").replace(|c: char| !c.is_ascii_graphic(), "");
    let streamed = project.succeed(&["ask", "out", "what I like"]).stdout;
    assert_eq!(plain(&streamed), plain(&episode));
    let untrained = project.succeed(&[&["ask", "recipe.toml", "what I like"][..], &SEARCHES].concat()).stdout;
    assert_ne!(plain(&untrained), plain(&episode));
}

#[test]
fn a_conversation_runs_over_a_folder_of_notes() {
    let project = Project::new();
    fs::create_dir(project.path("notes")).unwrap();
    project.write("notes/drinks.md", "# Drinks\n\nI like tea.");
    project.write("typed", "what I like\nwhat I like\n\nwhat I like\n");
    let mut command =
        project.forage(&["ask", "recipe.toml", "--profile", "notes", "--json", "--set", "rollout.prefetch=question"]);
    command.stdin(File::open(project.path("typed")).unwrap());
    let replies = parse_lines(&run(&mut command).success().stdout);
    assert_eq!(replies[0]["retrieved"][0], json!(["drinks.md#1"]));
    assert_ne!(replies[0], replies[1], "the history should count");
    assert_eq!(replies[0], replies[2], "an empty line should clear the history");
}

#[test]
fn bad_input_is_named() {
    let project = Project::new();
    let long = "what ".repeat(500);
    for (arguments, cause) in [
        (&["recipe.toml", "what", "--set", "retrieval.corpus="][..], "give --profile or --corpus"),
        (&["recipe.toml", "what", "--profile", "gone"], "gone"),
        (&["recipe.toml", " "], "the question is empty"),
        (&["recipe.toml", &long], "rollout.prompt_tokens"),
        (&[".", "what"], "no finished run"),
    ] {
        let refusal = run(project.forage(&["ask"]).args(arguments));
        assert_eq!(refusal.status, Some(2), "{cause}: {}", refusal.stderr);
        assert!(refusal.stderr.contains(cause), "{cause}: {}", refusal.stderr);
    }
}
