//! `forage train`: what a run writes, and that it learns.

use std::fs;

use forage_core::task::sha256;
use forage_model::decoder::Adapter;
use forage_model::tensors;
use serde_json::{Value, from_value, json};
use tch::Kind;

use crate::project::{Project, column, run};
use crate::support::*;

/// The list of numbers that a line has under `key`.
fn numbers(line: &Value, key: &str) -> Vec<f64> {
    from_value(line[key].clone()).unwrap()
}

#[test]
fn a_run_writes_every_output_and_new_weights_reach_the_actor() {
    let project = Project::new();
    let outcome = project.train("out", &["eval.every=4"]);
    assert!(outcome.stdout.contains("Held-out reward: "), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("step 6/6  reward"), "{}", outcome.stderr);

    let metrics = project.lines("out/metrics.jsonl");
    assert_eq!(column(&metrics, "step"), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert!(column(&metrics, "seconds").iter().all(|&seconds| seconds > 0.0));
    assert!(column(&metrics, "logprob_gap_max").iter().all(|&gap| gap < 1e-3));
    // The reference is the end of the warm start, and the policy then moves far more than the gap allows.
    let kl = column(&metrics, "kl");
    assert!(kl[0] < 1e-8, "{kl:?}");
    assert!(kl[5] > 1e-2, "{kl:?}");

    let evals = project.lines("out/eval.jsonl");
    assert_eq!(column(&evals, "step"), vec![0.0, 4.0, 6.0]);
    assert_eq!(column(&evals, "count"), vec![5.0; 3]);
    let last = |key| column(&evals, key)[2];
    assert!((last("reward_mean") - last("f1") - 0.2 * last("intent_f1")).abs() < 1e-9);
    assert_eq!(project.lines("out/responses.jsonl").len(), 15);

    let trajectories = project.lines("out/trajectories.jsonl");
    assert_eq!(trajectories.len(), 6 * 3 * 4);
    for (step, lines) in metrics.iter().zip(trajectories.chunks(12)) {
        for line in lines {
            assert_eq!(line["step"], step["step"]);
            let token_count = numbers(line, "tokens").len();
            assert_eq!(numbers(line, "trained").len(), token_count);
            assert_eq!(numbers(line, "logprobs").len(), token_count);
        }
        let trained_tokens: f64 = lines.iter().flat_map(|line| numbers(line, "trained")).sum();
        assert_eq!(step["trained_tokens"].as_f64(), Some(trained_tokens));
        let reward_mean = column(lines, "reward").iter().sum::<f64>() / 12.0;
        assert!((step["reward_mean"].as_f64().unwrap() - reward_mean).abs() < 1e-9);
        let advantage_sum: f64 = column(lines, "advantage").iter().sum();
        assert!(advantage_sum.abs() < 1e-6);
    }

    let manifest = project.json("out/manifest.json");
    assert_eq!(manifest["recipe"]["eval"]["every"], 4);
    assert_eq!(manifest["data"]["data.train"]["sha256"], sha256(&fs::read(project.path("turns.jsonl")).unwrap()));
    assert!(fs::read_to_string(project.path("out/report.html")).unwrap().contains("<title>Forage report"));
}

#[test]
fn the_export_is_the_policy_that_the_next_step_samples_from() {
    let project = Project::new();
    project.train("out", &["train.steps=2"]);
    let adapter_file = fs::read(project.path("out/export/adapter_model.safetensors")).unwrap();
    let exported = tensors::from_bytes(&adapter_file).unwrap();
    assert!(exported.keys().eq(fixture_tensors("grpo.safetensors", "policy.").keys()), "the names should be PEFT's");

    project.train("out", &["train.steps=3"]);
    let decoder = tiny(false);
    let last = project.lines("out/trajectories.jsonl").pop().unwrap();
    let adapter = Adapter::from_tensors(&decoder.config, decoder.placement, &LORA, &exported).unwrap();
    let tokens: Vec<u32> = from_value(last["tokens"].clone()).unwrap();
    let position = last["trained"].as_array().unwrap().iter().rposition(|trained| trained == 1).unwrap();
    let logprobs = plain_logits(&decoder, Some(&adapter), &tokens[..position]).get(-1).log_softmax(0, Kind::Float);
    let recomputed = logprobs.double_value(&[tokens[position].into()]);
    let recorded = last["logprobs"][position].as_f64().unwrap();
    assert!((recomputed - recorded).abs() < 1e-4);
    assert_eq!(column(&project.lines("out/eval.jsonl"), "step"), [0.0, 2.0, 3.0]);
}

#[test]
fn training_raises_the_reward() {
    let project = Project::new();
    project.train(
        "out",
        &[
            "deterministic=true",
            "model.threads=1",
            "warm_start.steps=30",
            "train.steps=70",
            "train.learning_rate=0.003",
            "eval.limit=0",
        ],
    );
    let rewards = column(&project.lines("out/metrics.jsonl"), "reward_mean");
    let mean = |steps: &[f64]| steps.iter().sum::<f64>() / steps.len() as f64;
    assert!(mean(&rewards[65..]) > mean(&rewards[..5]) + 0.3, "{rewards:.2?}");
    assert!(project.lines("out/eval.jsonl").is_empty());
}

#[test]
fn with_a_lag_groups_are_stale_within_the_bound() {
    let project = Project::new();
    project.train(
        "out",
        &["train.max_lag=2", "warm_start.steps=0", "rollout.top_p=0.9", "train.epochs=2", "train.mini_batches=2"],
    );
    let lines = project.lines("out/trajectories.jsonl");
    let mut largest_lag = 0.0_f64;
    for (step, version) in column(&lines, "step").into_iter().zip(column(&lines, "policy_version")) {
        largest_lag = largest_lag.max(step - 1.0 - version);
    }
    assert!((1.0..=2.0).contains(&largest_lag));
    assert!(column(&project.lines("out/metrics.jsonl"), "logprob_gap_max").iter().all(|&gap| gap < 1e-3));
}

#[test]
fn the_quick_start_runs_through_all_five_services() {
    let project = Project::new();
    from_hub(SMOL);
    from_hub(MINILM);
    fs::copy(in_project("recipes/demo.toml"), project.path("recipe.toml")).unwrap();
    copy_folder(&in_project("recipes/data"), &project.path("data"));
    let outcome =
        project.train("out", &["warm_start.steps=2", "train.steps=2", "train.groups_per_step=2", "eval.limit=3"]);
    assert!(outcome.stdout.contains("With someone else's profile: "), "{}", outcome.stdout);
    let metrics = project.lines("out/metrics.jsonl");
    assert!(column(&metrics, "logprob_gap_max").iter().all(|&gap| gap > 0.0 && gap < 1e-3));
    assert!(column(&metrics, "searches_mean").iter().sum::<f64>() > 0.0);
    assert_eq!(column(&metrics, "rubric"), column(&metrics, "reward_mean"));
    assert_eq!(column(&metrics, "baseline_fallbacks"), vec![0.0; 2]);
}

#[test]
fn the_model_judge_grades_a_run() {
    let project = Project::new();
    let judge = format!("judge.model={}", tiny_folder().path.display());
    let data = in_project("recipes/data/synthetic-eval.jsonl");
    let settings = [
        "rewards=[{kind='rubric'}]",
        "judge.backend=model",
        "judge.verdict=expectation",
        "train.baseline=paper",
        "eval.limit=0",
        "train.steps=1",
    ];
    project.train("out", &[&settings[..], &[&judge, &format!("data.train={}", data.display())]].concat());
    let rewards = column(&project.lines("out/trajectories.jsonl"), "reward");
    assert!(rewards.iter().all(|reward| (0.0..=1.0).contains(reward)));
    assert!(rewards.iter().any(|reward| *reward != rewards[0]));
}

#[test]
fn rows_that_cannot_be_trained_on_are_set_aside_and_reported() {
    let project = Project::new();
    project.append("turns.jsonl", json!({"Conversation_no": 20, "Turn_no": 1, "Question": "q", "Answer": ""}));
    project.append(
        "turns.jsonl",
        json!({"Conversation_no": 21, "Turn_no": 1, "Question": "q".repeat(300), "Answer": "a"}),
    );
    project.append(
        "turns.jsonl",
        json!({"Conversation_no": 22, "Turn_no": 1, "Context": ["q".repeat(300), "a"], "Question": "q", "Answer": "a"}),
    );
    let outcome =
        project.train("out", &["eval.limit=0", "warm_start.steps=0", "train.steps=1", "train.groups_per_step=10"]);
    let expected =
        "set aside 2 of 12 rows: 1 with a prompt longer than rollout.prompt_tokens, 1 with no reference answer";
    assert!(outcome.stderr.contains(expected), "{}", outcome.stderr);
    let set_aside = project.lines("out/set_aside.jsonl");
    let ids: Vec<_> = set_aside.iter().map(|line| &line["example_id"]).collect();
    assert_eq!(ids, ["20_1", "21_1"]);
    assert_eq!(column(&project.lines("out/metrics.jsonl"), "prompts_cut"), [1.0]);
}

#[test]
fn a_dry_run_prints_the_manifest_and_writes_nothing() {
    let project = Project::new();
    let outcome = run(project.command("out", &["seed=9"]).arg("--dry-run"));
    let manifest: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(manifest["recipe"]["seed"], 9);
    assert_eq!(outcome.status, Some(0));
    assert!(!project.path("out").exists());
}

#[test]
fn ppo_raises_the_reward_and_logs_its_critic() {
    let project = Project::new();
    let ppo =
        "train={algorithm='ppo', steps=70, groups_per_step=12, learning_rate=0.003, entropy=0.001, warmup_ratio=0.1}";
    let others = ["rollout.group_size=1", "ppo.critic_learning_rate=0.003", "warm_start.steps=30", "eval.limit=0"];
    project.train("out", &[&others[..], &[ppo, "deterministic=true", "model.threads=1"]].concat());
    let metrics = project.lines("out/metrics.jsonl");
    let mean = |steps: &[Value], key| column(steps, key).iter().sum::<f64>() / steps.len() as f64;
    assert!(
        mean(&metrics[65..], "reward_mean") > mean(&metrics[..5], "reward_mean") + 0.3,
        "{:.2?}",
        column(&metrics, "reward_mean")
    );
    assert!(mean(&metrics[60..], "value_loss") < mean(&metrics[..10], "value_loss") / 2.0);
    assert!(column(&metrics[..30], "explained_variance").iter().any(|&share| share > 0.1));
    let first_advantages = column(&project.lines("out/trajectories.jsonl")[..12], "advantage");
    assert!(first_advantages.iter().any(|&advantage| advantage != 0.0));
}

#[test]
fn rows_without_a_rewrite_are_trained_on_and_counted() {
    let project = Project::new();
    project.append("turns.jsonl", json!({"Conversation_no": 20, "Turn_no": 1, "Question": "q", "Answer": "a"}));
    let outcome = project.train("out", &["eval.limit=0", "train.steps=1", "train.groups_per_step=10"]);
    assert!(
        outcome.stderr.contains("1 of 10 usable rows have no rewrite, and get no intent_f1 term"),
        "{}",
        outcome.stderr
    );
    assert_eq!(project.json("out/manifest.json")["data"]["data.train"]["rows_without"], json!({"intent_f1": 1}));
    for line in project.lines("out/trajectories.jsonl") {
        assert_eq!(line["reward_parts"]["intent_f1"].is_null(), line["example_id"] == "20_1");
    }
}
