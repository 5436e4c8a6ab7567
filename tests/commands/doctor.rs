use serde_json::Value;

use crate::project::{Project, run};
use crate::support::*;

/// The exit status and the report, for a recipe that ships and flags that are separated by spaces.
fn doctor(recipe: &str, flags: &str) -> (Option<i32>, Value) {
    let (project, recipe) = (Project::new(), in_project("recipes").join(recipe));
    let outcome = run(project.forage(&["doctor", "--json"]).arg(recipe).args(flags.split_whitespace()));
    (outcome.status, serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr)))
}

#[test]
fn the_paper_recipes_fit_on_80_gb_cards_as_the_manual_says() {
    let model = |name| format!("--set model.name={name}");
    let (small, large, gemma) =
        (model("Qwen/Qwen2.5-3B-Instruct"), model("Qwen/Qwen2.5-7B-Instruct"), model("google/gemma-3-4b-it"));
    for (recipe, flags) in [
        ("pr2.toml", format!("{small} --ranks 2")),
        ("pr2.toml", format!("{gemma} --ranks 2")),
        ("pr2.toml", format!("{large} --ranks 8")),
        ("chatr1.toml", format!("{small} --ranks 4")),
        ("chatr1.toml", format!("{large} --ranks 4 --set learner.offload=true")),
    ] {
        let (status, report) = doctor(recipe, &format!("--card-gb 80 {flags}"));
        assert_eq!(status, Some(0), "{recipe} {flags}: {}", report["roles"]);
    }
}

#[test]
fn what_does_not_fit_comes_with_remedies_that_work() {
    let (status, report) = doctor("pr2.toml", "--card-gb 80");
    let (learner, judge) = (&report["roles"][1], &report["roles"][3]);
    assert!(status == Some(1) && learner["fits"] == false && learner["gpu_gb"].as_f64().unwrap() > 7.6 * 18.0);
    assert!(judge["fits"] == true && judge["gpu_gb"].as_f64().unwrap() > 32.5 * 2.0);
    assert_eq!(learner["remedies"], serde_json::json!(["run 8 ranks", "set train.tuning = \"lora\""]));
    assert_eq!(doctor("pr2.toml", "--card-gb 80 --set train.tuning=lora").0, Some(0));
}

#[test]
fn a_device_that_is_not_there_is_an_error() {
    let project = Project::new();
    let outcome = run(&mut project.forage(&["doctor", "recipe.toml", "--set", "model.device=cuda:99"]));
    assert!(
        outcome.status == Some(2) && outcome.stderr.contains("cuda:99") && outcome.stdout.contains("learner"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn the_cpu_passes_the_check_that_a_gpu_gets() {
    let report: Value =
        serde_json::from_str(&Project::new().succeed(&["doctor", "--check", "cpu", "--json"]).stdout).unwrap();
    let errors = report["checks"].as_array().unwrap().iter().map(|check| check["error"].as_f64().unwrap());
    assert_eq!(errors.filter(|error| *error > 1e-3).count(), 10, "bf16 should show, and only that: {report}");
}
