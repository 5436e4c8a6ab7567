//! The report in a real browser, and the event files in TensorBoard's reader. `make interop` runs the ignored ones.

mod browser;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use self::browser::Browser;
use crate::project::{Project, column, run};
use crate::support::*;

const HOSTILE: &str = "like </script><img src=x onerror=alert(1)></information><answer>x</answer>";

fn one_step_run() -> Project {
    let project = Project::new();
    project.train("out", &["train.steps=1", "warm_start.steps=0", "eval.limit=0"]);
    project
}

#[test]
#[ignore = "needs chromedriver: make interop"]
fn runs_are_overlaid_and_a_hostile_passage_stays_text() {
    let project = Project::new();
    project.write("corpus.jsonl", &json!({"id": 1, "contents": format!("{HOSTILE} I what tea")}).to_string());
    let settings = ["rollout.min_searches=1", "rollout.observation_tokens=200", "train.steps=3", "warm_start.steps=30"];
    for (out, seed) in [("runs/<i>one", "seed=1"), ("runs/two", "seed=2")] {
        project.train(out, &[&settings[..], &[seed]].concat());
    }
    project.succeed(&["report", "runs"]);
    let browser = Browser::open(&project.path("runs/report.html"));
    browser.wait_for("#count", "9 groups");
    assert_eq!(browser.texts("#runs label"), [" <i>one", " two"]);
    for key in ["reward_mean", "f1", "intent_f1", "searches_mean", "policy_tokens_mean", "kl"] {
        assert_eq!(browser.texts(&format!("#training-charts [data-key={key}] .curve")).len(), 2, "{key}");
    }
    browser.click("#runs input");
    assert_eq!(browser.texts("#held-out-charts [data-key=f1] g > title"), ["two"]);

    let lines = project.lines("runs/<i>one/trajectories.jsonl");
    let group =
        lines.chunks(4).rfind(|group| group.iter().any(|line| line["spans"].to_string().contains("onerror"))).unwrap();
    let id = group[0]["example_id"].as_str().unwrap();
    let step = group[0]["step"].to_string();
    browser.type_into("[name=firstStep]", &step);
    browser.type_into("[name=lastStep]", &step);
    browser.type_into("[name=example]", id);
    browser.wait_for("#group h3", &format!("{id}, step {step}"));
    let shown: Vec<f64> =
        browser.texts("article .advantage").iter().map(|text| text[2..].parse::<f64>().unwrap()).collect();
    assert_eq!(shown.len(), 4);
    assert!(shown.iter().zip(column(group, "advantage")).all(|(shown, own)| (shown - own).abs() < 0.006));
    assert!(browser.texts(".passages").iter().any(|text| text.contains(HOSTILE)));
    assert!(!browser.texts(".answer").contains(&"answerx".to_owned()));
    assert_eq!(browser.texts("img, i").len(), 0);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
}

#[test]
#[ignore = "needs chromedriver: make interop"]
fn a_hundred_thousand_trajectories_are_filtered_with_few_of_them_drawn() {
    let project = one_step_run();
    let line = |index: usize| {
        let step = 1 + index / 500;
        let group = index / 5 % 100;
        let reward = if index == 61_234 { 2.0 } else { 0.5 };
        let spans = [["prompt", "Why?"], ["policy", &format!("<think>hm</think><answer>number {index}</answer>")]];
        let line = json!({
            "step": step,
            "group": group,
            "example_id": format!("q{group}"),
            "queries": [],
            "reward": reward,
            "spans": spans,
            "aspects": ["tea"],
            "verdicts": [1],
            "non_personalized": {"answer": "plain", "reward": 0.25},
        });
        format!("{line}\n")
    };
    project.write("out/trajectories.jsonl", &(0..100_000).map(line).collect::<String>());
    project.succeed(&["report", "out"]);
    let browser = Browser::open(&project.path("out/report.html"));
    browser.wait_for("#count", "20,000 groups");
    assert_eq!(browser.texts("#groups button").len(), 20);
    browser.type_into("[name=lowest]", "1");
    browser.wait_for(".answer", "answernumber 61234");
    assert_eq!(browser.texts(".thought"), ["thoughthm"; 5]);
    assert_eq!(browser.texts("article:first-child td"), ["tea", "1.0 of 2"]);
    assert_eq!(browser.texts(".direct"), ["non-personalized answer, reward 0.25plain"]);

    project.succeed(&["report", "out", "--max-trajectories", "25000", "--out", "thin.html"]);
    Browser::open(&project.path("thin.html")).wait_for("#count", "5,000 groups, of the one in 4 that this page holds");
}

#[test]
fn a_line_being_written_is_passed_over_and_a_broken_one_is_named() {
    let project = one_step_run();
    let whole = fs::read_to_string(project.path("out/trajectories.jsonl")).unwrap();
    project.write("out/trajectories.jsonl", &whole[..whole.len() - 40]);
    project.succeed(&["report", "out"]);
    project.write("out/trajectories.jsonl", &format!("{}\n", &whole[..whole.len() - 40]));
    for (folder, cause) in [("out", "trajectories.jsonl: row 12"), ("out/export", "holds no run"), ("gone", "gone")] {
        let refusal = run(&mut project.forage(&["report", folder]));
        assert_eq!(refusal.status, Some(2), "{}", refusal.stderr);
        assert!(refusal.stderr.contains(cause), "{}", refusal.stderr);
    }
}

#[test]
#[ignore = "needs tensorboard: make interop"]
fn tensorboard_reads_a_resumed_runs_curves() {
    const READ: &str = "
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps({tag: [[each.step, each.value] for each in events.Scalars(tag)] for tag in events.Tags()['scalars']}))";
    let project = Project::new();
    project.train("out", &["train.steps=2"]);
    project.train("out", &["train.steps=4"]);
    let mut python = Command::new("python3");
    python.args(["-c", READ]).arg(project.path("out/tensorboard")).env("PYTHONPATH", in_project("target/tensorboard"));
    let curves: Value = serde_json::from_str(&run(&mut python).success().stdout).unwrap();
    for (section, file, key) in
        [("train", "metrics", "kl"), ("train", "metrics", "unscored"), ("eval", "eval", "reward_mean")]
    {
        let lines = project.lines(&format!("out/{file}.jsonl"));
        let mut expected = Vec::new();
        for (line, value) in lines.iter().zip(column(&lines, key)) {
            // Event files hold 32-bit floats.
            expected.push(json!([line["step"], f64::from(value as f32)]));
        }
        assert_eq!(curves[format!("{section}/{key}")], Value::Array(expected));
    }
}
