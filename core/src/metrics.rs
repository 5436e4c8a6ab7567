//! Summaries of a step's or an evaluation's groups. A mean over nothing is `None`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::advantage::Baseline;
use crate::recipe::Train;
use crate::trajectory::{Group, Trajectory};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcomes {
    /// Scored trajectories.
    pub count: usize,
    pub unscored: usize,
    pub reward_mean: Option<f64>,
    pub searches_mean: Option<f64>,
    pub well_formed_rate: Option<f64>,
    pub policy_tokens_mean: Option<f64>,
    /// Prompts that lost some of their history.
    pub prompts_cut: usize,
    /// The mean of each reward term, over the trajectories that have it.
    #[serde(flatten)]
    pub parts: BTreeMap<String, f64>,
}

impl Outcomes {
    pub fn of(groups: &[Group]) -> Self {
        let all: Vec<&Trajectory> = groups.iter().flat_map(|group| &group.trajectories).collect();
        let scores: Vec<_> = all.iter().filter_map(|each| each.score.as_ref()).collect();
        let mut parts: BTreeMap<&String, Vec<f64>> = BTreeMap::new();
        for (name, value) in scores.iter().flat_map(|score| &score.parts) {
            parts.entry(name).or_default().push(*value);
        }
        Self {
            count: scores.len(),
            unscored: all.len() - scores.len(),
            reward_mean: mean(scores.iter().map(|score| score.reward)),
            searches_mean: mean(all.iter().map(|each| each.queries.len() as f64)),
            well_formed_rate: mean(all.iter().map(|each| f64::from(each.well_formed))),
            policy_tokens_mean: mean(all.iter().map(|each| each.transcript.draws().count() as f64)),
            prompts_cut: groups.iter().filter(|group| group.history_cut > 0).count(),
            parts: parts.into_iter().filter_map(|(name, values)| Some((name.clone(), mean(values)?))).collect(),
        }
    }
}

/// What a step's groups gave the learner to learn from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Signal {
    pub advantage_mean: Option<f64>,
    pub tied_groups: usize,
    pub non_personalized_mean: Option<f64>,
    /// Groups whose non-personalized answer could not be scored.
    pub baseline_fallbacks: usize,
}

impl Signal {
    pub fn of(groups: &[Group], advantages: &[Vec<Option<f64>>], train: &Train) -> Self {
        let baselines: Vec<f64> =
            groups.iter().filter_map(|group| Some(group.non_personalized.as_ref()?.reward)).collect();
        Self {
            advantage_mean: mean(advantages.iter().flatten().flatten().copied()),
            tied_groups: advantages.iter().filter(|group| group.iter().flatten().all(|&each| each == 0.0)).count(),
            baseline_fallbacks: if train.baseline == Baseline::None { 0 } else { groups.len() - baselines.len() },
            non_personalized_mean: mean(baselines),
        }
    }
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0_usize), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / count as f64)
}
