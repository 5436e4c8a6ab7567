//! Each architecture against `transformers` and PEFT. The sequences are five times as long as Gemma's window.

use std::sync::Arc;

use forage_core::codec::Token;
use forage_core::recipe::{Dtype, Learner, Lora, Recipe, Tuning};
use forage_core::trajectory::{Draw, Group, Trajectory, Transcript};
use forage_learner::Trainer;
use forage_model::decoder::{Adapter, Decoder, DecoderConfig, known_config, settings_files, write_merged};
use forage_model::engine::{Engine, EngineSettings, Policy};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::tensors::NamedTensors;
use serde::Deserialize;

use super::engine::{check_draws, generate, request};
use crate::support::*;

const LORA: Lora = Lora { rank: 1, alpha: 4.0 };

#[derive(Deserialize)]
struct Inputs {
    names: Vec<String>,
    prompt_length: usize,
    sequences: Vec<Vec<Token>>,
}

fn inputs() -> Inputs {
    serde_json::from_value(fixture_json("architectures/inputs.json")).unwrap()
}

fn folder(name: &str) -> ModelFolder {
    // A failing test then shows which architecture it had reached.
    println!("{name}");
    ModelFolder::local(in_project("tests/fixtures/architectures").join(name))
}

fn expected(name: &str, prefix: &str) -> NamedTensors {
    fixture_tensors(&format!("architectures/{name}/expected.safetensors"), prefix)
}

fn load(name: &str, placement: Placement) -> (Decoder, Adapter) {
    let decoder = Decoder::load(&folder(name), placement).unwrap();
    let adapter = Adapter::from_tensors(&decoder.config, placement, &LORA, &expected(name, "adapter.")).unwrap();
    (decoder, adapter)
}

#[test]
fn logits_match_in_f32_and_are_near_in_bf16() {
    let Inputs { names, sequences, .. } = inputs();
    let placements = [
        (Placement::CPU, 1e-4),
        (Placement::CPU.with_cpu_kernel(true), 1e-4),
        (Placement::new("cpu", Dtype::Bf16).unwrap(), 0.25),
    ];
    for name in &names {
        for (placement, tolerance) in placements {
            let (decoder, adapter) = load(name, placement);
            let logits = plain_logits(&decoder, Some(&adapter), &sequences[0]);
            assert_close(&logits, &expected(name, "")["logits"], tolerance);
        }
    }
}

#[tokio::test]
async fn the_kv_cache_and_its_shared_prefixes_change_nothing() {
    let Inputs { names, sequences, .. } = inputs();
    for name in &names {
        for (kernel, batch_tokens) in [(false, 256), (false, 7), (true, 7)] {
            let (oracle, adapter) = load(name, Placement::CPU);
            let (decoder, _) = load(name, Placement::CPU.with_cpu_kernel(kernel));
            let engine = Engine::start(decoder, EngineSettings { kv_slots: 512, batch_tokens, cores: 1 }).unwrap();
            let policy = Policy::new(&adapter);
            let generated = generate(&engine, sequences.iter().map(|prompt| request(prompt, &policy, 1, 10))).await;
            for (prompt, draws) in sequences.iter().zip(generated) {
                check_draws(&oracle, Some(&adapter), prompt, &draws);
            }
        }
    }
}

/// Compares a trainer's gradients with the fixture's. Returns how many tokens an update computes.
fn check_gradients(name: &str, tuning: Tuning, learner: Learner, groups: &[Group]) -> u64 {
    let mut recipe = Recipe { lora: LORA, learner, ..Recipe::default() };
    recipe.warm_start.steps = 2;
    recipe.train.tuning = tuning;
    let (decoder, _) = load(name, Placement::CPU.with_cpu_kernel(true));
    let mut trainer = Trainer::new(Arc::new(recipe), decoder).unwrap();
    let wanted = if tuning == Tuning::Lora {
        trainer.load_weights(&expected(name, "adapter.")).unwrap();
        expected(name, "gradient.")
    } else {
        fixture_tensors(&format!("architectures/{name}/gradient.safetensors"), "")
    };
    trainer.gradient(1, groups).unwrap();
    let gradients = trainer.policy().gradients();
    assert!(gradients.keys().eq(wanted.keys()));
    assert!(flat(&wanted).abs().max().double_value(&[]) > 0.02);
    assert_close(&flat(&gradients), &flat(&wanted), 1e-5);
    trainer.update(1, groups).unwrap().computed_tokens
}

#[test]
fn gradients_match_with_and_without_the_shared_prefix() {
    let Inputs { names, prompt_length, sequences } = inputs();
    let trajectory = |tokens: &Vec<Token>| {
        let mut transcript = Transcript::new(&tokens[..prompt_length]);
        for &token in &tokens[prompt_length..] {
            transcript.push_policy(Draw { token, logprob: 0.0, allowed: None });
        }
        Trajectory { transcript, ..Trajectory::default() }
    };
    let groups = [Group { trajectories: sequences.iter().map(trajectory).collect(), ..Group::default() }];
    for name in &names {
        for tuning in [Tuning::Lora, Tuning::Full] {
            let packed = Learner {
                micro_batch_tokens: 2048,
                activations_mb: 1024,
                head_chunk_tokens: 128,
                ..Learner::default()
            };
            let one_by_one =
                Learner { micro_batch_tokens: 1, activations_mb: 0, head_chunk_tokens: 5, ..Learner::default() };
            let tokens_when_shared = check_gradients(name, tuning, packed, &groups);
            let tokens_when_repeated = check_gradients(name, tuning, one_by_one, &groups);
            assert!(tokens_when_shared < tokens_when_repeated);
        }
    }
}

#[test]
fn a_decoders_own_files_make_a_folder_with_the_same_logits() {
    let Inputs { names, sequences, .. } = inputs();
    for name in &names {
        let out = tempfile::tempdir().unwrap();
        let (decoder, _) = load(name, Placement::CPU);
        let settings = settings_files(&folder(name), &decoder.config, Dtype::F32).unwrap();
        for (file, content) in decoder.weight_files().map(Result::unwrap).chain(settings) {
            std::fs::write(out.path().join(file), content).unwrap();
        }
        let copy = Decoder::load(&ModelFolder::local(out.path()), Placement::CPU).unwrap();
        assert!(plain_logits(&copy, None, &sequences[0]).equal(&plain_logits(&decoder, None, &sequences[0])));
    }
}

/// The counts are those of the models' cards, Gemma's without its vision tower.
#[test]
fn the_known_shapes_have_the_published_sizes() {
    let sizes = [
        ("Qwen/Qwen2.5-0.5B", 0.49),
        ("Qwen/Qwen2.5-1.5B", 1.54),
        ("Qwen/Qwen2.5-3B-Instruct", 3.09),
        ("Qwen/Qwen2.5-7B", 7.61),
        ("Qwen/Qwen2.5-14B", 14.7),
        ("Qwen/Qwen2.5-32B", 32.5),
        ("google/gemma-3-4b-it", 3.88),
    ];
    for (name, billions) in sizes {
        let out = tempfile::tempdir().unwrap();
        std::fs::write(out.path().join("config.json"), known_config(name).unwrap().to_string()).unwrap();
        let parameters = DecoderConfig::load(&ModelFolder::local(out.path())).unwrap().parameters();
        assert!((parameters as f64 / 1e9 / billions - 1.0).abs() < 0.01, "{name}: {parameters}");
    }
}

#[test]
fn a_merged_model_gives_the_adapters_logits() {
    let Inputs { names, sequences, .. } = inputs();
    for name in &names {
        let out = tempfile::tempdir().unwrap();
        let (_, adapter) = load(name, Placement::CPU);
        write_merged(&folder(name), Some(&adapter), Dtype::F32, out.path()).unwrap();
        let merged = Decoder::load(&ModelFolder::local(out.path()), Placement::CPU).unwrap();
        assert_close(&plain_logits(&merged, None, &sequences[0]), &expected(name, "")["logits"], 1e-4);
    }
}
