//! What `forage doctor` says about a GPU's driver and compute capability, with a script in place of `nvidia-smi`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{Outcome, Project, run};

const SUPPORTED: &str = "echo 'NVIDIA H100, 81559, 580.65.06, 9.0'";
const OLD_DRIVER: &str = "echo 'NVIDIA A100, 81920, 550.54.15, 8.0'";
const OLD_CARD: &str = "echo 'Tesla T4, 15360, 580.65.06, 7.5'";
const OLD_DRIVER_CAUSE: &str = "NVIDIA A100 has NVIDIA driver 550.54.15, and Forage needs 580 or later";
const OLD_CARD_CAUSE: &str = "Tesla T4 has compute capability 7.5, and Forage needs 8.0 or later";

/// Runs `forage doctor` on a machine whose `nvidia-smi` is this shell script. Spaces separate the flags.
fn doctor(script: &str, flags: &str) -> Outcome {
    let project = Project::new();
    project.write("script", &format!("#!/bin/sh\n{script}\n"));
    fs::create_dir(project.path("bin")).unwrap();
    // Another process makes the executable. If this one wrote it, a child that another test forks at that moment
    // would hold it open for writing, and it could not be run.
    let installed = Command::new("install").arg(project.path("script")).arg(project.path("bin/nvidia-smi")).status();
    assert!(installed.unwrap().success());
    run(project.forage(&["doctor"]).args(flags.split_whitespace()).env("PATH", project.path("bin")))
}

fn gpus(script: &str) -> Value {
    let outcome = doctor(script, "--json");
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    report["machine"]["gpus"].clone()
}

#[test]
fn each_gpu_is_shown_with_its_driver_and_compute_capability() {
    let script = format!("{SUPPORTED}; echo 'NVIDIA B200, 183359, 1000.1, 10.0'; {OLD_CARD}");
    let expected = json!([
        {"name": "NVIDIA H100", "memory_gb": 85.5, "driver": "580.65.06", "compute_capability": "9.0"},
        {"name": "NVIDIA B200", "memory_gb": 192.2, "driver": "1000.1", "compute_capability": "10.0"},
        {
            "name": "Tesla T4", "memory_gb": 16.1, "driver": "580.65.06", "compute_capability": "7.5",
            "unmet_requirements": [OLD_CARD_CAUSE],
        },
    ]);
    assert_eq!(gpus(&script), expected);

    let text = doctor(SUPPORTED, "").stdout;
    assert!(text.contains("580.65.06") && text.contains("9.0") && !text.contains("Forage needs"), "{text}");
}

#[test]
fn a_value_that_cannot_be_read_is_absent_and_its_gpu_is_still_shown() {
    let script = "echo 'Card, with a comma, [N/A], [N/A], [Not Supported]'";
    assert_eq!(gpus(script), json!([{"name": "Card, with a comma"}]));
}

#[test]
fn a_driver_too_old_to_report_the_compute_capability_is_named() {
    let script = r#"case "$1" in
        *compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2 ;;
        *) echo 'Tesla V100, 16384, 470.82.01' ;;
    esac"#;
    let cause = "Tesla V100 has NVIDIA driver 470.82.01, and Forage needs 580 or later";
    let expected =
        json!({"name": "Tesla V100", "memory_gb": 17.1, "driver": "470.82.01", "unmet_requirements": [cause]});
    assert_eq!(gpus(script), json!([expected]));
}

#[test]
fn an_error_message_of_nvidia_smi_is_not_a_gpu() {
    assert_eq!(gpus("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"), json!([]));
}

#[test]
fn an_unsupported_gpu_is_named_but_is_no_failure_if_nothing_asks_about_it() {
    for flags in ["", "recipe.toml", "recipe.toml --set model.device=cuda --card-gb 80"] {
        let outcome = doctor(OLD_DRIVER, flags);
        assert_eq!(outcome.status, Some(0), "{flags}: {}", outcome.stderr);
        assert!(outcome.stdout.contains(OLD_DRIVER_CAUSE), "{flags}: {}", outcome.stdout);
    }
}

/// No machine has a `cuda:99`, which by itself would be bad input, with status 2.
#[test]
fn an_unsupported_gpu_that_is_asked_about_is_the_first_cause() {
    for (script, cause) in [(OLD_DRIVER, OLD_DRIVER_CAUSE), (OLD_CARD, OLD_CARD_CAUSE)] {
        for flags in ["--check cuda", "--check cuda:99 --json", "recipe.toml --set model.device=cuda:99"] {
            let outcome = doctor(script, flags);
            assert_eq!(outcome.status, Some(1), "{flags}: {}", outcome.stderr);
            assert!(outcome.stderr.contains(cause), "{flags}: {}", outcome.stderr);
            assert!(outcome.stdout.contains(cause), "{flags}: {}", outcome.stdout);
        }
    }
}

#[test]
fn a_supported_gpu_leaves_the_other_causes_as_they_are() {
    let outcome = doctor(SUPPORTED, "recipe.toml --set model.device=cuda:99");
    assert_eq!(outcome.status, Some(2), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("cuda:99"), "{}", outcome.stderr);
}
