//! Truncated importance sampling, and the KL between sampler and learner.

use forage_core::recipe::{Dtype, ImportanceWeights, Recipe, Runner, Train};
use forage_core::task::UpdateStats;
use forage_core::trajectory::Group;
use forage_learner::head::Scored;
use forage_learner::loss::{Evidence, clipped_surrogate};
use forage_model::decoder::Decoder;
use forage_model::placement::Placement;
use tch::{Kind, Tensor};

use super::Fixture;
use crate::support::*;

#[test]
fn a_tokens_gradient_is_its_advantage_times_the_truncated_ratio() {
    let column = |values: [f32; 4]| Tensor::from_slice(&values);
    // The learner finds the tokens 0.5, 1.5, 4 and 4 times as likely as the sampler did. The last one is stale.
    let evidence = Evidence {
        advantage: column([1.0, -2.0, 1.0, 1.0]),
        old_logprob: None,
        sampler_logprob: column([0.4, 0.2, 0.1, 0.1]).log(),
        on_policy: column([1.0, 1.0, 1.0, 0.0]),
        reference_logprob: None,
    };
    for (importance_weights, importance_cap, weights) in [
        (ImportanceWeights::All, 2.0, [0.5, 1.5, 2.0, 2.0]),
        (ImportanceWeights::All, 5.0, [0.5, 1.5, 4.0, 4.0]),
        (ImportanceWeights::Stale, 3.0, [1.0, 1.0, 1.0, 3.0]),
    ] {
        let logprob = column([0.2, 0.3, 0.4, 0.4]).log().set_requires_grad(true);
        let scored = Scored { logprob: logprob.shallow_clone(), entropy: logprob.zeros_like(), index: Tensor::new() };
        let train = Train { importance_weights, importance_cap, ..Train::default() };
        clipped_surrogate(&scored, &evidence, &train).loss.sum(Kind::Float).backward();
        assert_close(&logprob.grad(), &(-column(weights) * &evidence.advantage), 1e-6);
    }
}

/// The fixture's on-policy groups, as if the sampler had given every token a log-probability lower by `shift`.
fn on_policy_groups(shift: f32) -> Vec<Group> {
    let mut fixture = Fixture::load();
    let version = fixture.version;
    fixture.groups.retain(|group| group.policy_version + 1 == version);
    for trajectory in fixture.groups.iter_mut().flat_map(|group| &mut group.trajectories) {
        trajectory.logprobs.iter_mut().for_each(|logprob| *logprob -= shift);
    }
    fixture.groups()
}

fn gradient(groups: &[Group], change: impl FnOnce(&mut Recipe)) -> (UpdateStats, Tensor) {
    let fixture = Fixture::load();
    let mut trainer = fixture.trainer(tiny(true), |recipe| {
        recipe.train.kl = 0.0;
        change(recipe);
    });
    let stats = trainer.gradient(fixture.version, groups).unwrap();
    (stats, flat(&trainer.policy().gradients()))
}

#[test]
fn on_policy_tokens_are_weighted_in_bf16_and_not_in_f32() {
    let shifted = on_policy_groups(0.3);
    let (_, unweighted) = gradient(&on_policy_groups(0.0), |_| {});
    assert!(unweighted.abs().max().double_value(&[]) > 0.01);
    assert_close(&gradient(&shifted, |_| {}).1, &unweighted, 1e-6);

    // The decoder stays in f32, so that the recipe's precision changes nothing but the weights.
    let in_bf16 = |recipe: &mut Recipe| recipe.model.dtype = Dtype::Bf16;
    assert_close(&gradient(&shifted, in_bf16).1, &(&unweighted * 0.3_f64.exp()), 1e-5);
    assert_close(&gradient(&on_policy_groups(1.0), in_bf16).1, &(&unweighted * 2.0), 1e-5);
    let as_first_released = |recipe: &mut Recipe| {
        in_bf16(recipe);
        recipe.train.importance_weights = ImportanceWeights::Stale;
    };
    assert_close(&gradient(&shifted, as_first_released).1, &unweighted, 1e-6);
}

#[test]
fn sampler_kl_is_the_mean_over_on_policy_tokens_and_absent_without_any() {
    let fixture = Fixture::load();
    let mut stale = fixture.groups();
    stale.retain(|group| group.policy_version + 1 < fixture.version);
    assert!(!stale.is_empty());
    let update = |groups: &[Group]| {
        let mut trainer = fixture.trainer(tiny(true), |recipe| recipe.train.mini_batches = 2);
        trainer.update(fixture.version, groups).unwrap().sampler_kl
    };

    let expected = 0.3_f64.exp_m1() - 0.3;
    let mixed = [on_policy_groups(0.3), stale.clone()].concat();
    assert!((update(&mixed).unwrap() - expected).abs() < 1e-5);
    assert!(update(&on_policy_groups(0.0)).unwrap() < 1e-8);
    assert_eq!(update(&stale), None);
}

#[test]
fn the_plain_runner_gives_pytorchs_gradient_too() {
    let fixture = Fixture::load();
    let expected = flat(&fixture_tensors("grpo.safetensors", "gradient."));
    for placement in [Placement::CPU, Placement::CPU.with_cpu_kernel(true)] {
        for runner in [Runner::Fused, Runner::Plain] {
            let decoder = Decoder::load(&tiny_folder(), placement.with_runner(runner)).unwrap();
            let mut trainer = fixture.trainer(decoder, |_| {});
            trainer.gradient(fixture.version, &fixture.groups()).unwrap();
            assert_close(&flat(&trainer.policy().gradients()), &expected, 1e-5);
        }
    }
}
