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
    assert_eq!((&asked["answer"], &asked["queries"]), (&evaluated["answer"], &evaluated["queries"]));

    let episode: String =
        evaluated["spans"].as_array().unwrap()[1..].iter().map(|span| span[1].as_str().unwrap()).collect();
    let plain = |text: &str| text.replace("<|im_end|>", "").replace(|c: char| !c.is_ascii_graphic(), "");
    let episode = episode + if evaluated["answer"].is_null() { "(It gave no answer.)" } else { "" };
    assert_eq!(plain(&project.succeed(&["ask", "out", "what I like"]).stdout), plain(&episode));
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
    let said = parse_lines(&run(command.stdin(File::open(project.path("typed")).unwrap())).success().stdout);
    assert_eq!(said[0]["retrieved"][0], json!(["drinks.md#1"]));
    assert!(said[0] != said[1] && said[0] == said[2], "the history should count, until an empty line: {said:?}");
}

#[test]
fn bad_input_is_named() {
    let (project, long) = (Project::new(), "what ".repeat(500));
    for (arguments, cause) in [
        (&["recipe.toml", "what", "--set", "retrieval.corpus="][..], "give --profile or --corpus"),
        (&["recipe.toml", "what", "--profile", "gone"], "gone"),
        (&["recipe.toml", " "], "the question is empty"),
        (&["recipe.toml", &long], "rollout.prompt_tokens"),
        (&[".", "what"], "no finished run"),
    ] {
        let refusal = run(project.forage(&["ask"]).args(arguments));
        assert!(refusal.status == Some(2) && refusal.stderr.contains(cause), "{cause}: {}", refusal.stderr);
    }
}
