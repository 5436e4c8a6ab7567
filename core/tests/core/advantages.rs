//! Tests of GRPO's and PPO's advantages.

use forage_core::advantage::{Baseline, advantages, gae};
use forage_core::metrics::{Outcomes, Signal};
use forage_core::recipe::{Ppo, Train};
use forage_core::trajectory::{Group, NonPersonalized, Score, Trajectory};

/// A trajectory that earned `reward` without searching.
fn answered(reward: f64) -> Trajectory {
    Trajectory { score: Some(Score { reward, ..Score::default() }), ..Trajectory::default() }
}

/// A trajectory that earned `reward` after one search.
fn searched(reward: f64) -> Trajectory {
    Trajectory { queries: vec!["query".into()], ..answered(reward) }
}

/// `baseline_reward` is the reward of the non-personalized answer.
fn group_of(trajectories: &[Trajectory], baseline_reward: Option<f64>) -> Group {
    Group {
        trajectories: trajectories.to_vec(),
        non_personalized: baseline_reward.map(|reward| NonPersonalized { answer: None, reward }),
        ..Group::default()
    }
}

/// The group's advantages, rounded to three decimals.
fn rounded_advantages(group: &Group, baseline: Baseline) -> Vec<Option<f64>> {
    let train = Train { baseline, ..Train::default() };
    let round = |value: f64| (value * 1000.0).round() / 1000.0;
    advantages(group, &train).into_iter().map(|advantage| advantage.map(round)).collect()
}

#[test]
fn the_three_baselines_match_worked_cases() {
    // μ = 0.5 and σ = 0.3. Under contrast the rewards become 0.1, 0.5 and 1.3, so μ = 0.6333 and σ = 0.6110.
    let group = group_of(&[searched(0.2), answered(0.5), searched(0.8)], Some(0.3));
    assert_eq!(rounded_advantages(&group, Baseline::None), [-1.0, 0.0, 1.0].map(Some));
    assert_eq!(rounded_advantages(&group, Baseline::Paper), [-2.0, -1.0, 0.0].map(Some));
    assert_eq!(rounded_advantages(&group, Baseline::Contrast), [-0.873, -0.218, 1.091].map(Some));
}

#[test]
fn a_group_without_its_non_personalized_reward_falls_back_and_is_counted() {
    let group = group_of(&[searched(0.2), answered(0.5), searched(0.8)], None);
    for baseline in [Baseline::Paper, Baseline::Contrast] {
        assert_eq!(rounded_advantages(&group, baseline), rounded_advantages(&group, Baseline::None));
        let train = Train { baseline, ..Train::default() };
        let signal = Signal::of(std::slice::from_ref(&group), &[], &train);
        assert_eq!(signal.baseline_fallbacks, 1);
    }
}

#[test]
fn ties_and_rounding_residue_give_no_advantage() {
    let mut trajectories = vec![searched(0.35); 8];
    trajectories[3] = searched(0.1 + 0.2 + 0.05);
    assert_ne!(trajectories[3].reward(), trajectories[0].reward());

    let near_tie = group_of(&trajectories, Some(0.2));
    let single = group_of(&trajectories[..1], Some(0.2));
    for baseline in [Baseline::None, Baseline::Paper, Baseline::Contrast] {
        assert_eq!(rounded_advantages(&near_tie, baseline), [Some(0.0); 8]);
        assert_eq!(rounded_advantages(&single, baseline), [Some(0.0)]);
    }
}

#[test]
fn an_outlier_stays_bounded() {
    for (outlier, expected) in [(0.3501, 0.002), (1.0, 2.475), (1e6, 2.475)] {
        let mut trajectories = vec![searched(0.35); 8];
        trajectories[0] = searched(outlier);
        let group = group_of(&trajectories, None);
        assert_eq!(rounded_advantages(&group, Baseline::None)[0], Some(expected));
    }
}

#[test]
fn an_unscored_trajectory_is_left_out_of_every_mean() {
    let unscored = Trajectory { score: None, ..searched(0.0) };
    let group = group_of(&[searched(0.2), unscored, searched(0.5), searched(0.8)], None);
    assert_eq!(rounded_advantages(&group, Baseline::None), [Some(-1.0), None, Some(0.0), Some(1.0)]);

    let outcomes = Outcomes::of(&[group]);
    assert_eq!(outcomes.count, 3);
    assert_eq!(outcomes.unscored, 1);
    assert_eq!(outcomes.reward_mean, Some(0.5));
}

#[test]
fn gae_matches_worked_cases() {
    let rewards = [0.0, 0.0, 1.0];
    let values = [0.25, 0.5, 0.5];
    assert_eq!(gae(&rewards, &values, &Ppo::default()), [0.75, 0.5, 0.5]);

    // The temporal differences are 0, −0.25 and 0.5, and each counts a quarter as much as the one before it.
    let discounted = Ppo { gamma: 0.5, lambda: 0.5, ..Ppo::default() };
    assert_eq!(gae(&rewards, &values, &discounted), [-0.03125, -0.125, 0.5]);
}
