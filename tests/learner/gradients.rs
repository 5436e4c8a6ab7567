//! The GRPO loss and its gradients, against PyTorch and however the batch is split.

use std::collections::HashSet;

use forage_core::recipe::{Learner, Recipe, Train};
use forage_core::task::UpdateStats;
use forage_core::trajectory::{Author, Draw, Group, Trajectory, Transcript};
use forage_learner::Trainer;
use forage_learner::body::Body;
use forage_learner::head::{Head, Scored};
use forage_learner::loss::{Evidence, clipped_surrogate};
use forage_learner::pack::{Sample, pack};
use forage_model::decoder::Decoder;
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use serde_json::json;
use tch::{Kind, Tensor};

use super::Fixture;
use crate::support::*;

/// The policy's gradient on the fixture's batch, after `change` has edited the recipe.
fn gradient(change: impl FnOnce(&mut Recipe)) -> (UpdateStats, Tensor) {
    let fixture = Fixture::load();
    let mut trainer = fixture.trainer(tiny(true), change);
    let stats = trainer.gradient(fixture.version, &fixture.groups()).unwrap();
    (stats, flat(&trainer.policy().gradients()))
}

fn samples(groups: &[Group]) -> Vec<Sample<'_>> {
    let trajectories = groups.iter().flat_map(|group| &group.trajectories);
    trajectories.map(|each| Sample { transcript: &each.transcript, first_target: 0 }).collect()
}

#[test]
fn loss_and_gradients_match_pytorch() {
    let (stats, gradient) = gradient(|_| {});
    let expected = flat(&fixture_tensors("grpo.safetensors", "gradient."));
    assert!(expected.abs().max().double_value(&[]) > 0.05);
    assert_close(&gradient, &expected, 1e-5);
    assert_close(&Tensor::from(stats.loss), &Tensor::from(Fixture::load().losses[0]), 1e-5);
    assert!(stats.logprob_gap_max < 1e-4, "stale tokens should not count");
}

#[test]
fn clipped_epochs_match_pytorch() {
    let fixture = Fixture::load();
    let mut trainer = fixture.trainer(tiny(true), |recipe| recipe.train.epochs = fixture.losses.len());
    let stats = trainer.update(fixture.version, &fixture.groups()).unwrap();
    assert!(stats.clipped_share > 0.2);
    let mean_loss = fixture.losses.iter().sum::<f64>() / fixture.losses.len() as f64;
    assert!((stats.loss - mean_loss).abs() < 1e-4);
    let before = flat(&fixture_tensors("grpo.safetensors", "policy."));
    let expected = flat(&fixture_tensors("grpo.safetensors", "updated."));
    let after = flat(&trainer.policy().weights());
    let error = (after - &expected).norm() / (expected - before).norm();
    assert!(error.double_value(&[]) < 1e-3, "{error}");
}

#[test]
fn micro_batches_chunks_and_recomputation_give_the_same_gradient() {
    let (whole_stats, whole) = gradient(|_| {});
    let mut groups = Fixture::load().groups();
    for group in &mut groups {
        group.trajectories.retain(|each| each.score.is_some());
    }
    for (micro_batches, head_chunk_tokens, activations_mb) in [(1, 1, 0), (2, 7, 1), (5, 128, 0), (8, 3, 1024)] {
        let micro_batch_tokens =
            (1..500).find(|&budget| pack(&samples(&groups), budget).len() == micro_batches).unwrap();
        let (stats, split) = gradient(|recipe| {
            recipe.learner = Learner { micro_batch_tokens, head_chunk_tokens, activations_mb, ..Learner::default() };
        });
        assert_close(&split, &whole, 2e-6);
        assert!((stats.loss - whole_stats.loss).abs() < 1e-6);
    }
}

#[test]
fn packed_trajectories_share_their_prompt_and_do_not_see_each_other() {
    let decoder = tiny(false);
    let groups = Fixture::load().groups();
    let samples = samples(&groups);
    let body = Body::new(decoder.share(), Some(fixture_adapter(&decoder, "policy.")));
    let head = Head { decoder: &decoder, temperature: 1.0, chunk: 16 };
    let sorted_logprobs = |budget| {
        let mut logprobs = Vec::new();
        for batch in &pack(&samples, budget) {
            logprobs.push(head.logprobs(&body.forward(batch), &batch.predictions));
        }
        Tensor::cat(&logprobs, 0).sort(0, false).0
    };
    assert_eq!(pack(&samples, 1).len(), samples.len());
    assert_close(&sorted_logprobs(10_000), &sorted_logprobs(1), 1e-5);

    let mut distinct_prefixes = HashSet::new();
    for sample in &samples {
        let last_drawn = sample.transcript.draws().last().unwrap().0;
        for length in 1..=last_drawn {
            distinct_prefixes.insert(&sample.transcript.tokens()[..length]);
        }
    }
    assert_eq!(pack(&samples, 10_000)[0].tokens.len(), distinct_prefixes.len());
}

#[test]
fn junk_at_untrained_positions_changes_nothing() {
    let decoder = tiny(false);
    let groups = Fixture::load().groups();
    let sample =
        samples(&groups).into_iter().find(|each| each.transcript.authors().contains(&Author::Environment)).unwrap();
    let batch = pack(&[sample], 10_000).remove(0);
    let hidden = decoder.forward(&batch.tokens, None, &decoder.pass(&batch.segments));
    let predicts_untrained =
        (0..batch.tokens.len()).filter(|row| sample.transcript.authors()[row + 1] != Author::Policy);
    let untrained = decoder.placement.indices(predicts_untrained);
    let junk = hidden.index_fill(0, &untrained, f64::NAN);

    let head = Head { decoder: &decoder, temperature: 1.0, chunk: 4 };
    let backward = |hidden| {
        head.backward(hidden, &batch.predictions, |scored| (&scored.logprob + &scored.entropy).sum(Kind::Float))
    };
    assert!(head.logprobs(&junk, &batch.predictions).equal(&head.logprobs(&hidden, &batch.predictions)));
    assert!(backward(&junk).equal(&backward(&hidden)));
    let rows_with_gradient = backward(&junk).abs().amax(1, false).count_nonzero(0).int64_value(&[]);
    assert_eq!(rows_with_gradient as usize, sample.transcript.draws().count());
}

#[test]
fn a_log_ratio_of_200_has_a_finite_gradient() {
    let tensor = |values: [f32; 4]| Tensor::from_slice(&values);
    let logprob = tensor([0.0, 0.0, -200.0, -200.0]).set_requires_grad(true);
    let evidence = Evidence {
        advantage: tensor([1.0, -1.0, 1.0, -1.0]),
        old_logprob: Some(tensor([-200.0, -200.0, 0.0, 0.0])),
        sampler_logprob: tensor([0.0, -400.0, -200.0, 0.0]),
        on_policy: tensor([0.0, 0.0, 0.0, 1.0]),
        reference_logprob: Some(tensor([-200.0, 0.0, 0.0, 0.0])),
    };
    let scored = Scored { logprob: logprob.shallow_clone(), entropy: logprob.zeros_like(), index: Tensor::new() };
    let loss = clipped_surrogate(&scored, &evidence, &Train::default()).loss.sum(Kind::Float);
    loss.backward();
    assert!(loss.double_value(&[]).is_finite());
    assert!(logprob.grad().sum(Kind::Float).double_value(&[]).is_finite());
}

/// The tiny models fill few of the kernels' tiles. These shapes have odd groups of heads, wide heads and a window.
#[test]
fn the_cpu_kernels_gradients_match_libtorchs_in_other_shapes() {
    let trajectory = |seed: u64| {
        let mut transcript = Transcript::new(&random_tokens(seed / 3, 70));
        for token in random_tokens(seed, 9 * seed as usize) {
            transcript.push_policy(Draw { token, logprob: 0.0, allowed: None });
        }
        Trajectory { transcript, ..Trajectory::default() }
    };
    let groups = [Group { trajectories: (3..8).map(trajectory).collect(), ..Group::default() }];
    for (family, heads, kv_heads, head_dim) in [
        ("llama", 2, 2, 128),
        ("qwen2", 14, 2, 8),
        ("qwen3", 18, 1, 24),
        ("gemma3_text", 9, 3, 16),
        ("llama", 4, 2, 80),
    ] {
        let folder = random_model(json!({
            "model_type": family, "hidden_size": 208, "intermediate_size": 80, "num_attention_heads": heads,
            "num_key_value_heads": kv_heads, "head_dim": head_dim, "sliding_window": 21, "sliding_window_pattern": 2,
        }));
        let gradients = |kernel| {
            let placement = Placement::CPU.with_cpu_kernel(kernel);
            let decoder = Decoder::load(&ModelFolder::local(folder.path()), placement).unwrap();
            let mut recipe = Recipe::default();
            recipe.warm_start.steps = 2;
            let mut trainer = Trainer::new(recipe.into(), decoder).unwrap();
            let mut weights = trainer.policy().weights();
            for weight in weights.values_mut() {
                let wave = Tensor::arange(weight.numel() as i64, tch::kind::FLOAT_CPU).sin() / 20;
                *weight = wave.view_as(weight);
            }
            trainer.load_weights(&weights).unwrap();
            trainer.gradient(1, &groups).unwrap();
            trainer.policy().gradients()
        };
        let plain = gradients(false);
        let fused = gradients(true);
        for (name, expected) in &plain {
            let error = relative_error(&fused[name], expected);
            assert!(error < 1e-4, "{family} {name}: {error}");
        }
    }
}
