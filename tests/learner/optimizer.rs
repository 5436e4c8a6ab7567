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
        ours.step(step as i32 + 1, StepSettings { learning_rate: 1e-6, weight_decay: 0.01, max_grad_norm: 100.0 }, 1.0);
    }
    assert!((&reference - &start).abs().max().double_value(&[]) > 5e-5);
    assert_close(&ours.state[0], &reference, 5e-7);
}

#[test]
fn a_bf16_model_keeps_100_small_updates() {
    let fixture = Fixture::load();
    let moved = |dtype, tuning| {
        let decoder = Decoder::load(&tiny_folder(), Placement::new("cpu", dtype).unwrap()).unwrap();
        let mut recipe = fixture.recipe();
        (recipe.train.learning_rate, recipe.train.tuning) = (1e-6, tuning);
        let mut trainer = Trainer::new(recipe.into(), decoder).unwrap();
        let master = |trainer: &Trainer| {
            let (mut state, names) =
                (tensors::from_bytes(&trainer.checkpoint().unwrap()).unwrap(), trainer.policy().weights());
            state.retain(|name, _| names.contains_key(name));
            flat(&state)
        };
        let before = master(&trainer);
        for _ in 0..100 {
            trainer.update(fixture.version, &fixture.groups()[..1]).unwrap();
        }
        master(&trainer) - before
    };
    for tuning in [Tuning::Lora, Tuning::Full] {
        let (bf16, f32) = (moved(Dtype::Bf16, tuning), moved(Dtype::F32, tuning));
        let error = ((bf16 - &f32).norm() / f32.norm()).double_value(&[]);
        assert!(error < 0.2, "{tuning:?}: {error}");
    }
}

#[test]
fn a_step_that_is_not_finite_is_skipped_and_counted() {
    let fixture = Fixture::load();
    let mut poisoned = fixture.groups();
    poisoned[0].trajectories[0].score.as_mut().unwrap().reward = f64::NAN;
    let [mut trainer, mut untouched] = [(); 2].map(|()| fixture.trainer(tiny(true), |_| {}));
    let stats = trainer.update(fixture.version, &poisoned).unwrap();
    assert!(stats.skipped_steps == 1 && stats.is_finite());

    for trainer in [&mut trainer, &mut untouched] {
        assert_eq!(trainer.update(fixture.version, &fixture.groups()).unwrap().skipped_steps, 0);
    }
    assert!(trainer.checkpoint().unwrap() == untouched.checkpoint().unwrap());
}

#[test]
fn the_base_is_bit_identical_after_100_publishes() {
    let (fixture, base, tokens) = (Fixture::load(), tiny(false), random_tokens(1, 300));
    let before = plain_logits(&base, None, &tokens);
    let mut trainer = fixture.trainer(base.share(), |_| {});
    for _ in 0..100 {
        trainer.update(fixture.version, &fixture.groups()[..1]).unwrap();
        Policy::new(trainer.policy().body.adapter.as_ref().unwrap());
    }
    assert!(
        !plain_logits(&base, Some(trainer.policy().body.adapter.as_ref().unwrap()), &tokens)
            .allclose(&before, 0.1, 0.1, false)
    );
    assert!(plain_logits(&base, None, &tokens).equal(&before));
}

#[test]
fn resumed_equals_uninterrupted_and_differs_from_weights_alone() {
    let fixture = Fixture::load();
    let [mut uninterrupted, mut resumed, mut weights_only] = [(); 3].map(|()| fixture.trainer(tiny(true), |_| {}));
    uninterrupted.update(fixture.version, &fixture.groups()).unwrap();
    let checkpoint = tensors::from_bytes(&uninterrupted.checkpoint().unwrap()).unwrap();
    resumed.load_checkpoint(&checkpoint).unwrap();
    weights_only.load_weights(&checkpoint).unwrap();

    let [uninterrupted, resumed, weights_only] = [uninterrupted, resumed, weights_only].map(|mut trainer| {
        trainer.update(fixture.version + 1, &fixture.groups()).unwrap();
        flat(&trainer.policy().weights())
    });
    assert!(resumed.equal(&uninterrupted) && !weights_only.equal(&uninterrupted));
}
