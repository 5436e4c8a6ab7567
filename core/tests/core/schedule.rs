//! Tests of the learning-rate schedules.

use forage_core::recipe::Recipe;

#[test]
fn learning_rates_warm_up_over_their_share_of_the_steps() {
    let mut recipe = Recipe::default();
    recipe.warm_start.steps = 3;
    recipe.train.steps = 8;
    recipe.train.learning_rate = 1.0;
    recipe.train.warmup_ratio = 0.5;
    recipe.ppo.critic_learning_rate = 1.0;
    recipe.ppo.critic_warmup_ratio = 0.25;
    // Version 4 is the first RL step. The policy warms up over 4 steps, and the critic over 2.
    assert_eq!([4, 5, 7, 11].map(|version| recipe.learning_rate(version)), [0.25, 0.5, 1.0, 1.0]);
    assert_eq!([4, 5, 11].map(|version| recipe.critic_learning_rate(version)), [0.5, 1.0, 1.0]);
}
