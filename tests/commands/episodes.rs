//! `forage bench --workload episodes` on the tiny model. Only its counts are checked, not its speed.

use serde_json::Value;

use crate::project::{Outcome, Project, run};
use crate::support::tiny_folder;

const PROMPT_TOKENS: u64 = 16;
const GROUP_SIZE: u64 = 2;
/// Of an episode's 1500 tokens after its prompt, the policy writes these.
const GENERATED_TOKENS: u64 = 500;

fn bench(prompt_tokens: u64, settings: &[&str]) -> Outcome {
    let project = Project::new();
    let mut command = project.forage(&["bench", "--workload", "episodes", "--json", "--steps", "1", "--warm-up", "0"]);
    command.arg("--model").arg(tiny_folder().path);
    command.arg(format!("--prompt-tokens={prompt_tokens}"));
    command.arg(format!("--set=rollout.group_size={GROUP_SIZE}"));
    command.args(settings.iter().map(|setting| format!("--set={setting}")));
    run(&mut command)
}

fn figures(settings: &[&str]) -> Value {
    let outcome = bench(PROMPT_TOKENS, settings);
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[test]
fn the_trainer_learns_from_what_the_engine_played() {
    for (tuning, top_p) in [("train.tuning=lora", "rollout.top_p=0.9"), ("train.tuning=full", "rollout.top_p=1.0")] {
        let figures = figures(&["train.groups_per_step=1", tuning, top_p]);
        for name in ["play_seconds", "prefill_seconds", "decode_seconds", "reference_seconds", "update_seconds"] {
            assert!(figures[name].as_f64().unwrap() > 0.0, "{name} in {figures}");
        }
        assert_eq!(figures["trained_tokens"], GROUP_SIZE * GENERATED_TOKENS, "{figures}");
        assert!(figures["sampler_kl"].as_f64().unwrap().abs() < 1e-5, "{figures}");
        assert_eq!(figures["syncs_per_decode_step"], 1, "{figures}");
        assert_eq!(figures["gpu_kernels"], false);
        assert_eq!(figures["cuda_graphs"], false);
        assert_eq!(figures["model_config"]["model_type"], "qwen2");
    }
}

#[test]
fn a_decode_step_has_one_sync_and_as_many_operations_for_any_number_of_groups() {
    let few = figures(&["train.steps=0", "train.groups_per_step=1"]);
    let many = figures(&["train.steps=0", "train.groups_per_step=3"]);
    assert_eq!(few["syncs_per_decode_step"], 1, "{few}");
    assert_eq!(many["syncs_per_decode_step"], 1, "{many}");
    assert!(few["operations_per_decode_step"].as_u64().unwrap() > 0, "{few}");
    assert_eq!(few["operations_per_decode_step"], many["operations_per_decode_step"]);

    // With no steps to train, the trainer's figures are absent.
    for name in ["reference_seconds", "update_seconds", "sampler_kl"] {
        assert!(few.get(name).is_none(), "{name} in {few}");
    }
}

#[test]
fn episodes_that_exceed_the_context_are_bad_input() {
    let outcome = bench(1000, &["train.groups_per_step=1"]);
    assert_eq!(outcome.status, Some(2), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("2500 tokens exceeds the 2048"), "{}", outcome.stderr);
}
