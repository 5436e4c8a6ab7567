//! AdamW with f32 master weights: small updates, skipped steps and resuming.

use forage_core::recipe::{Dtype, Tuning};
use forage_learner::Trainer;
use forage_learner::optimizer::{Shard, StepSettings};
use forage_model::decoder::Decoder;
use forage_model::engine::Policy;
use forage_model::placement::Placement;
use forage_model::tensors;
use tch::nn::OptimizerConfig;
use tch::{Device, Kind, Tensor};

use super::Fixture;
use crate::support::*;

#[test]
fn small_updates_track_libtorchs_adamw_in_f32() {
    let start = Tensor::from_slice(&[0.02_f32, -0.03, 0.011, 0.05]);
    let loss = |weight: &Tensor, step: i64| {
        (weight * (Tensor::arange(4, tch::kind::FLOAT_CPU) + step as f64 / 40.0).cos()).sum(Kind::Float)
    };
    let store = tch::nn::VarStore::new(Device::Cpu);
    let reference = store.root().var_copy("weight", &start);
    let mut libtorch = tch::nn::AdamW::default().build(&store, 1e-6).unwrap();

    let mut ours = Shard::new(start.copy());
    for step in 0..100 {
        libtorch.backward_step(&loss(&reference, step));
        let rounded = ours.state[0].to_kind(Kind::BFloat16).set_requires_grad(true);
        loss(&rounded, step).backward();
        ours.gradient.copy_(&rounded.grad());
        let settings = StepSettings { learning_rate: 1e-6, weight_decay: 0.01, max_grad_norm: 100.0 };
        ours.step(step as i32 + 1, settings, 1.0);
    }
    assert!((&reference - &start).abs().max().double_value(&[]) > 5e-5);
    assert_close(&ours.state[0], &reference, 5e-7);
}

#[test]
fn a_bf16_model_keeps_100_small_updates() {
    let fixture = Fixture::load();
    let weight_change = |dtype, tuning| {
        let decoder = Decoder::load(&tiny_folder(), Placement::new("cpu", dtype).unwrap()).unwrap();
        let mut recipe = fixture.recipe();
        recipe.train.learning_rate = 1e-6;
        recipe.train.tuning = tuning;
        let mut trainer = Trainer::new(recipe.into(), decoder).unwrap();
        let master_weights = |trainer: &Trainer| {
            let mut state = tensors::from_bytes(&trainer.checkpoint().unwrap()).unwrap();
            let names = trainer.policy().weights();
            state.retain(|name, _| names.contains_key(name));
            flat(&state)
        };
        let before = master_weights(&trainer);
        for _ in 0..100 {
            trainer.update(fixture.version, &fixture.groups()[..1]).unwrap();
        }
        master_weights(&trainer) - before
    };
    for tuning in [Tuning::Lora, Tuning::Full] {
        let in_bf16 = weight_change(Dtype::Bf16, tuning);
        let in_f32 = weight_change(Dtype::F32, tuning);
        let error = relative_error(&in_bf16, &in_f32);
        assert!(error < 0.2, "{tuning:?}: {error}");
    }
}

#[test]
fn a_step_that_is_not_finite_is_skipped_and_counted() {
    let fixture = Fixture::load();
    let mut poisoned = fixture.groups();
    poisoned[0].trajectories[0].score.as_mut().unwrap().reward = f64::NAN;
    let mut trainer = fixture.trainer(tiny(true), |_| {});
    let mut untouched = fixture.trainer(tiny(true), |_| {});
    let stats = trainer.update(fixture.version, &poisoned).unwrap();
    assert_eq!(stats.skipped_steps, 1);
    assert!(stats.is_finite());

    for trainer in [&mut trainer, &mut untouched] {
        assert_eq!(trainer.update(fixture.version, &fixture.groups()).unwrap().skipped_steps, 0);
    }
    assert!(trainer.checkpoint().unwrap() == untouched.checkpoint().unwrap());
}

#[test]
fn the_base_is_bit_identical_after_100_publishes() {
    let fixture = Fixture::load();
    let base = tiny(false);
    let tokens = random_tokens(1, 300);
    let before = plain_logits(&base, None, &tokens);
    let mut trainer = fixture.trainer(base.share(), |_| {});
    for _ in 0..100 {
        trainer.update(fixture.version, &fixture.groups()[..1]).unwrap();
        Policy::new(trainer.policy().body.adapter.as_ref().unwrap());
    }
    let adapter = trainer.policy().body.adapter.as_ref().unwrap();
    let trained = plain_logits(&base, Some(adapter), &tokens);
    assert!(!trained.allclose(&before, 0.1, 0.1, false));
    assert!(plain_logits(&base, None, &tokens).equal(&before));
}

#[test]
fn resumed_equals_uninterrupted_and_differs_from_weights_alone() {
    let fixture = Fixture::load();
    let mut uninterrupted = fixture.trainer(tiny(true), |_| {});
    let mut resumed = fixture.trainer(tiny(true), |_| {});
    let mut weights_only = fixture.trainer(tiny(true), |_| {});
    uninterrupted.update(fixture.version, &fixture.groups()).unwrap();
    let checkpoint = tensors::from_bytes(&uninterrupted.checkpoint().unwrap()).unwrap();
    resumed.load_checkpoint(&checkpoint).unwrap();
    weights_only.load_weights(&checkpoint).unwrap();

    let weights_after_update = |mut trainer: Trainer| {
        trainer.update(fixture.version + 1, &fixture.groups()).unwrap();
        flat(&trainer.policy().weights())
    };
    let uninterrupted = weights_after_update(uninterrupted);
    let resumed = weights_after_update(resumed);
    let weights_only = weights_after_update(weights_only);
    assert!(resumed.equal(&uninterrupted));
    assert!(!weights_only.equal(&uninterrupted));
}
