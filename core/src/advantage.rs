//! GRPO's advantages: how much better each trajectory did than the rest of its group.

use serde::{Deserialize, Serialize};

use crate::recipe::Train;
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
    let variance = scored.iter().map(|reward| (reward - mean).powi(2)).sum::<f64>() / (scored.len() - 1) as f64;
    let deviation = variance.sqrt().max(DEVIATION_FLOOR);
    let shift = unpersonalized.filter(|_| train.baseline == Baseline::Paper).unwrap_or(0.0);
    shaped.iter().map(|reward| reward.map(|reward| (reward - shift - mean) / deviation)).collect()
}
