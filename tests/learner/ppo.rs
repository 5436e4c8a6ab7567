//! PPO's losses, advantages and critic, against PyTorch.

use forage_core::recipe::{Algorithm, Recipe};
use forage_learner::Trainer;
use forage_model::tensors::from_bytes;
use serde_json::from_value;
use tch::Tensor;

use super::Fixture;
use crate::support::*;

fn trainer(change: impl FnOnce(&mut Recipe)) -> Trainer {
    let expected = fixture_json("ppo.json");
    let mut trainer = Fixture::load().trainer(tiny(true), |recipe| {
        recipe.train.algorithm = Algorithm::Ppo;
        recipe.ppo = from_value(expected["ppo"].clone()).unwrap();
        recipe.train.entropy = expected["entropy_weight"].as_f64().unwrap();
        change(recipe);
    });
    trainer.load_critic(&fixture_tensors("ppo.safetensors", "start.critic.")).unwrap();
    trainer
}

fn stored(prefix: &str) -> Tensor {
    flat(&fixture_tensors("ppo.safetensors", prefix))
}

#[track_caller]
fn assert_matches(name: &str, actual: f64) {
    let expected = fixture_json("ppo.json")[name].as_f64().unwrap();
    assert!((actual - expected).abs() < 1e-5, "{name} is {actual}, not {expected}");
}

/// The fixture reads values and rewards at policy tokens only, so retrieved tokens entering any term would show here.
#[test]
fn losses_and_gradients_match_pytorch_however_the_batch_is_split() {
    let fixture = Fixture::load();
    for micro_batch_tokens in [2048, 60, 1] {
        let mut trainer = trainer(|recipe| recipe.learner.micro_batch_tokens = micro_batch_tokens);
        let stats = trainer.gradient(fixture.version, &fixture.groups()).unwrap();
        assert_matches("loss", stats.loss);
        assert_matches("value_loss", stats.value_loss.unwrap());
        assert_matches("entropy", stats.entropy);
        for (trainee, name) in [(trainer.policy(), "gradient.policy."), (trainer.critic().unwrap(), "gradient.critic.")]
        {
            assert!(stored(name).abs().max().double_value(&[]) > 0.02);
            assert_close(&flat(&trainee.gradients()), &stored(name), 1e-5);
        }
    }
}

#[test]
fn gae_and_epochs_of_mini_batches_match_pytorch() {
    let fixture = Fixture::load();
    let mut trainer = trainer(|recipe| {
        recipe.train.epochs = fixture.losses.len();
        recipe.train.mini_batches = 2;
    });
    let policy_before = flat(&trainer.policy().weights());
    let critic_before = flat(&trainer.critic().unwrap().weights());
    let stats = trainer.update(fixture.version, &fixture.groups()).unwrap();
    assert_matches("explained_variance", stats.explained_variance.unwrap());
    let advantages: Vec<f64> = from_value(fixture_json("ppo.json")["advantages"].clone()).unwrap();
    assert_close(&Tensor::from_slice(&stats.advantages), &Tensor::from_slice(&advantages), 1e-5);
    for (trainee, before, name) in [
        (trainer.policy(), policy_before, "updated.policy."),
        (trainer.critic().unwrap(), critic_before, "updated.critic."),
    ] {
        let after = flat(&trainee.weights());
        let error = (after - stored(name)).norm() / (stored(name) - before).norm();
        assert!(error.double_value(&[]) < 1e-3, "{name} {error}");
    }
}

#[test]
fn a_checkpoint_holds_the_critic_and_its_optimizer() {
    let fixture = Fixture::load();
    let mut first = trainer(|_| {});
    let mut resumed = trainer(|_| {});
    first.update(fixture.version, &fixture.groups()).unwrap();
    resumed.load_checkpoint(&from_bytes(&first.checkpoint().unwrap()).unwrap()).unwrap();
    for trainer in [&mut first, &mut resumed] {
        trainer.update(fixture.version + 1, &fixture.groups()).unwrap();
    }
    assert!(first.checkpoint().unwrap() == resumed.checkpoint().unwrap());
}

#[test]
fn the_critic_learns_to_explain_the_returns() {
    let fixture = Fixture::load();
    let mut trainer = trainer(|recipe| {
        recipe.train.learning_rate = 0.0;
        recipe.ppo.lambda = 1.0;
    });
    let mut explained = Vec::new();
    for _ in 0..40 {
        let stats = trainer.update(fixture.version, &fixture.groups()).unwrap();
        explained.push(stats.explained_variance.unwrap());
    }
    assert!(explained[0] < 0.0, "{explained:.2?}");
    assert!(explained[39] > 0.7, "{explained:.2?}");
}
