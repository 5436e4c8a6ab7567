//! `forage score` and `forage eval`.

use serde_json::{Value, json};

use crate::project::{Project, column, run};
use crate::support::*;

/// What a command prints with `--json`. Its arguments are separated by spaces.
fn printed(project: &Project, arguments: &str) -> Value {
    let mut arguments: Vec<&str> = arguments.split(' ').collect();
    arguments.push("--json");
    serde_json::from_str(&project.succeed(&arguments).stdout).unwrap()
}

#[test]
fn metrics_match_a_worked_case() {
    let project = Project::new();
    let row =
        |id: u8, answers: &[&str]| json!({"id": id, "question": "?", "answers": answers, "gold_passages": ["g", "h"]});
    let rows = json!([row(1, &["no", "the Danube"]), row(2, &["red fox"]), row(3, &[]), row(4, &["x"])]);
    project.write("rows.json", &rows.to_string());
    let responses = json!({
        "1": [{"output": "Danube!", "retrieved": [["a", "b", "g"], ["a", "h"]], "well_formed": true}],
        "2": [{"output": "red hen", "retrieved": [], "well_formed": false}],
        "3": [{"output": "anything"}],
    });
    project.write("responses.json", &responses.to_string());
    let mut scores = printed(&project, "score --data rows.json --responses responses.json");
    assert_eq!(scores["intervals"].take()["f1"], json!([0.5, 1.0]));
    let expected = json!({
        "count": 2,
        "f1": 0.75,
        "exact_match": 0.5,
        "mrr": 0.25,
        "recall_at_3": 0.5,
        "hit_at_3": 0.5,
        "searches_mean": 1.0,
        "well_formed_rate": 0.5,
        "intervals": null,
        "missing": 1,
        "without_reference": 1,
    });
    assert_eq!(scores, expected);

    let refusal = run(&mut project.forage(&["score", "--data", "turns.jsonl", "--responses", "responses.json"]));
    assert_eq!(refusal.status, Some(2), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("3 saved ids are not in the data"), "{}", refusal.stderr);
}

#[test]
fn the_retriever_is_scored_on_the_datas_own_queries() {
    let project = Project::new();
    project.write(
        "row.json",
        r#"{"id": 1, "question": "what notes", "rewrite": "tea", "answers": "a", "gold_passages": 1}"#,
    );
    let hits = |field| printed(&project, &format!("score --data row.json --search {field} --recipe recipe.toml"));
    assert_eq!(column(&[hits("question"), hits("rewrite")], "hit_at_3"), [0.0, 1.0]);
}

#[test]
fn rubric_scores_are_by_domain_and_round_trip_through_lamp_qas_file() {
    let project = Project::new();
    from_hub(MINILM);
    let row = |id: &str, category: &str| {
        json!({
            "id": id,
            "question": "Any tips?",
            "category": category,
            "rubric_aspects": [{"aspect": "I keep bees."}],
        })
    };
    let rows = json!([row("a", "movies"), row("b", "music"), row("c", "anime"), row("d", "law")]);
    project.write("rows.json", &rows.to_string());
    let responses = json!({"a": "I keep bees.", "b": "I keep bees.", "c": "I keep bees.", "d": ""});
    project.write("responses.json", &responses.to_string());
    let graded = printed(&project, "score --data rows.json --responses responses.json --write-scores scores.json");
    assert_eq!(graded["rubric"], json!(0.75));
    assert_eq!(graded["rubric_domain_mean"], json!(0.5));
    assert_eq!(graded["domains"]["Art_and_Entertainment"]["count"], json!(3));
    let saved = project.json("scores.json");
    assert_eq!(
        saved["per_question_scores"][0],
        json!({"id": "a", "score": 1.0, "details": [{"aspect": "I keep bees.", "score": 2.0}]})
    );
    assert_eq!(printed(&project, "score --data rows.json --scores scores.json"), graded);
}

#[test]
fn eval_repeats_a_runs_last_evaluation_and_score_agrees() {
    let project = Project::new();
    let bertscore = format!("eval.bertscore_model={}", tiny_contriever());
    project.train("out", &["deterministic=true", "eval.limit=", &bertscore]);
    let last = project.lines("out/eval.jsonl").pop().unwrap();
    let evaluated = printed(&project, "eval out --out again");
    let scored =
        printed(&project, &format!("score --data turns.jsonl --responses again/responses.json --set {bertscore}"));
    for metric in ["count", "f1", "exact_match", "bertscore", "mrr", "recall_at_3", "searches_mean", "well_formed_rate"]
    {
        let values = column(&[last.clone(), evaluated.clone(), scored.clone()], metric);
        assert!(values.iter().all(|value| (value - values[0]).abs() < 1e-9), "{metric}: {values:?}");
    }
    assert_eq!(project.json("again/responses.json"), project.json("out/responses.json"));
    printed(&project, "eval recipe.toml --out untrained");
    assert_ne!(project.json("untrained/responses.json"), project.json("out/responses.json"));
}

#[test]
fn evaluation_can_have_a_judge_of_its_own() {
    let project = Project::new();
    from_hub(MINILM);
    let data = in_project("recipes/data/synthetic-eval.jsonl");
    let train = format!("data.train={}", data.display());
    let eval = format!("data.eval={}", data.display());
    // The strict judge of training gives no marks at all. The lenient judge of evaluation gives some to anything.
    let lenient = format!("eval.judge={{backend='model', verdict='expectation', model={:?}}}", tiny_folder().path);
    let strict = "judge={similarity_floor=0.99, similarity_ceiling=1}";
    project.train("out", &["rewards=[{kind='rubric'}]", "train.steps=1", &train, &eval, strict, &lenient]);
    assert_eq!(column(&project.lines("out/metrics.jsonl"), "rubric"), [0.0]);
    let rubric = column(&project.lines("out/eval.jsonl"), "rubric")[1];
    assert!(rubric > 0.0);
    assert!((project.json("out/scores.json")["score"].as_f64().unwrap() - rubric).abs() < 1e-9);
}
