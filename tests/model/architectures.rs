//! Each architecture against `transformers` and PEFT. The sequences are five times as long as Gemma's window.

use std::sync::Arc;

use forage_core::codec::Token;
use forage_core::recipe::{Dtype, Lora, Recipe};
use forage_core::trajectory::{Draw, Group, Trajectory, Transcript};
use forage_learner::Trainer;
use forage_model::decoder::{Adapter, Decoder, write_merged};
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
    for (name, (placement, tolerance)) in names.iter().flat_map(|name| placements.map(|each| (name, each))) {
        let (decoder, adapter) = load(name, placement);
        assert_close(&plain_logits(&decoder, Some(&adapter), &sequences[0]), &expected(name, "")["logits"], tolerance);
    }
}

#[tokio::test]
async fn the_kv_cache_and_its_shared_prefixes_change_nothing() {
    let Inputs { names, sequences, .. } = inputs();
    for (name, (kernel, batch_tokens)) in
        names.iter().flat_map(|name| [(false, 256), (false, 7), (true, 7)].map(|each| (name, each)))
    {
        let ((oracle, adapter), (decoder, _)) =
            (load(name, Placement::CPU), load(name, Placement::CPU.with_cpu_kernel(kernel)));
        let (engine, policy) = (
            Engine::start(decoder, EngineSettings { kv_slots: 512, batch_tokens, cores: 1 }).unwrap(),
            Policy::new(&adapter),
        );
        let generated = generate(&engine, sequences.iter().map(|prompt| request(prompt, &policy, 1, 10))).await;
        sequences
            .iter()
            .zip(generated)
            .for_each(|(prompt, draws)| check_draws(&oracle, Some(&adapter), prompt, &draws));
    }
}

#[test]
fn gradients_match_with_and_without_the_shared_prefix() {
    let Inputs { names, prompt_length, sequences } = inputs();
    let trajectory = |tokens: &Vec<Token>| {
        let mut transcript = Transcript::new(&tokens[..prompt_length]);
        tokens[prompt_length..]
            .iter()
            .for_each(|&token| transcript.push_policy(Draw { token, logprob: 0.0, allowed: None }));
        Trajectory { transcript, ..Trajectory::default() }
    };
    let groups = [Group { trajectories: sequences.iter().map(trajectory).collect(), ..Group::default() }];
    for name in &names {
        let computed_tokens = [(2048, 1024), (1, 0)].map(|(micro_batch_tokens, activations_mb)| {
            let mut recipe = Recipe { lora: LORA, ..Recipe::default() };
            (recipe.warm_start.steps, recipe.learner.micro_batch_tokens, recipe.learner.activations_mb) =
                (2, micro_batch_tokens, activations_mb);
            let mut trainer =
                Trainer::new(Arc::new(recipe), load(name, Placement::CPU.with_cpu_kernel(true)).0).unwrap();
            trainer.load_weights(&expected(name, "adapter.")).unwrap();
            trainer.gradient(1, &groups).unwrap();
            let gradients =
                flat(&trainer.adapter().tensors().iter().map(|(name, tensor)| (name.clone(), tensor.grad())).collect());
            assert!(gradients.abs().max().double_value(&[]) > 0.02);
            assert_close(&gradients, &flat(&expected(name, "gradient.")), 1e-5);
            trainer.update(1, &groups).unwrap().computed_tokens
        });
        assert!(computed_tokens[0] < computed_tokens[1]);
    }
}

#[test]
fn a_merged_model_gives_the_adapters_logits() {
    let Inputs { names, sequences, .. } = inputs();
    for name in &names {
        let out = tempfile::tempdir().unwrap();
        write_merged(&folder(name), &load(name, Placement::CPU).1, Dtype::F32, out.path()).unwrap();
        let merged = Decoder::load(&ModelFolder::local(out.path()), Placement::CPU).unwrap();
        assert_close(&plain_logits(&merged, None, &sequences[0]), &expected(name, "")["logits"], 1e-4);
    }
}
