//! Advantages: GRPO's compare a trajectory with its group, and PPO's compare each token with the critic's forecast.

use serde::{Deserialize, Serialize};

use crate::metrics::mean;
use crate::recipe::{Algorithm, Ppo, Train};
use crate::task::UpdateStats;
use crate::trajectory::Group;

/// Keeps a near tie from being blown up into a strong preference.
const DEVIATION_FLOOR: f64 = 0.05;
/// Rewards this close differ only by rounding.
const TIE: f64 = 1e-9;

/// How the non-personalized reward r₀ enters the advantage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    /// (r − r₀ − μ) / σ
    Paper,
    /// GRPO over r + λ·(r − r₀) for trajectories that searched, and r for the others.
    Contrast,
    /// (r − μ) / σ
    None,
}

/// One advantage per trajectory, or `None` for an unscored one, which takes no part in μ and σ.
/// A group without a non-personalized reward falls back to [`Baseline::None`].
pub fn advantages(group: &Group, train: &Train) -> Vec<Option<f64>> {
    let unpersonalized = group.non_personalized.as_ref().map(|answer| answer.reward);
    let shape = |reward: f64, searched: bool| match (train.baseline, unpersonalized) {
        (Baseline::Contrast, Some(r0)) if searched => reward + train.contrast_weight * (reward - r0),
        _ => reward,
    };
    let shaped: Vec<Option<f64>> =
        group.trajectories.iter().map(|each| Some(shape(each.reward()?, !each.queries.is_empty()))).collect();

    let scored: Vec<f64> = shaped.iter().flatten().copied().collect();
    if scored.iter().all(|reward| (reward - scored[0]).abs() < TIE) {
        return shaped.iter().map(|reward| reward.map(|_| 0.0)).collect();
    }
    let mean = scored.iter().sum::<f64>() / scored.len() as f64;
    let deviation = variance(&scored).sqrt().max(DEVIATION_FLOOR);
    let shift = unpersonalized.filter(|_| train.baseline == Baseline::Paper).unwrap_or(0.0);
    shaped.iter().map(|reward| reward.map(|reward| (reward - shift - mean) / deviation)).collect()
}

/// What each trajectory of a finished step was trained with, by group. Only the learner knows PPO's.
pub fn of_step(groups: &[Group], train: &Train, stats: &UpdateStats) -> Vec<Vec<Option<f64>>> {
    let mut reported = stats.advantages.iter().copied();
    let of_group = |group: &Group| match train.algorithm {
        Algorithm::Grpo => advantages(group, train),
        Algorithm::Ppo => group.trajectories.iter().map(|each| each.reward().and_then(|_| reported.next())).collect(),
        Algorithm::Sft => vec![Some(1.0); group.trajectories.len()],
    };
    groups.iter().map(of_group).collect()
}

/// Generalised advantage estimates over one trajectory's policy tokens. What the environment wrote takes no time.
pub fn gae(rewards: &[f64], values: &[f64], ppo: &Ppo) -> Vec<f64> {
    let (mut next_value, mut advantage) = (0.0, 0.0);
    let mut advantages = vec![0.0; rewards.len()];
    for token in (0..rewards.len()).rev() {
        advantage = rewards[token] + ppo.gamma * next_value - values[token] + ppo.gamma * ppo.lambda * advantage;
        (advantages[token], next_value) = (advantage, values[token]);
    }
    advantages
}

/// The sample variance, which is 0 for fewer than two values.
fn variance(values: &[f64]) -> f64 {
    let center = mean(values.iter().copied()).unwrap_or_default();
    values.iter().map(|value| (value - center).powi(2)).sum::<f64>() / values.len().saturating_sub(1).max(1) as f64
}

/// To mean 0 and variance 1.
pub fn whiten(values: &[f64]) -> Vec<f64> {
    let (center, deviation) = (mean(values.iter().copied()).unwrap_or_default(), (variance(values) + 1e-8).sqrt());
    values.iter().map(|value| (value - center) / deviation).collect()
}

/// `errors` are the returns less the critic's values.
pub fn explained_variance(returns: &[f64], errors: &[f64]) -> Option<f64> {
    Some(1.0 - variance(errors) / variance(returns)).filter(|share| share.is_finite() && variance(returns) > TIE)
}
