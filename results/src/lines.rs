//! What a run's output files say of each step, evaluation and trajectory.

use std::collections::BTreeMap;

use forage_core::evaluation::{Measured, QuestionScore, Response, Summary};
use forage_core::metrics::{Outcomes, Signal};
use forage_core::task::UpdateStats;
use forage_core::trajectory::{Author, Group, Trajectory};
use serde::Serialize;
use serde_json::{Value, json};

/// A line of metrics.jsonl.
#[derive(Serialize)]
pub struct StepLine {
    pub step: u32,
    pub seconds: f64,
    #[serde(flatten)]
    pub outcomes: Outcomes,
    #[serde(flatten)]
    pub signal: Signal,
    #[serde(flatten)]
    pub stats: UpdateStats,
}

/// A line of eval.jsonl.
#[derive(Serialize)]
pub struct EvalLine {
    pub step: u32,
    seconds: f64,
    #[serde(flatten)]
    pub outcomes: Outcomes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swapped_reward_mean: Option<f64>,
    /// What `summary` adds to `outcomes`.
    #[serde(flatten)]
    metrics: serde_json::Map<String, Value>,
    #[serde(skip)]
    pub summary: Summary,
}

pub fn episodes(groups: &[Group]) -> impl Iterator<Item = (&Group, &Trajectory)> {
    groups.iter().flat_map(|group| group.trajectories.iter().map(move |trajectory| (group, trajectory)))
}

impl EvalLine {
    pub fn new(step: u32, seconds: f64, groups: &[Group], swapped: &[Group]) -> Self {
        let measured = episodes(groups).filter_map(|(group, trajectory)| Measured::of_episode(group, trajectory));
        let (outcomes, summary) = (Outcomes::of(groups), Summary::of(&measured.collect::<Vec<_>>()));
        let (known, mut metrics) = (json!(outcomes), json!(summary).as_object().cloned().unwrap_or_default());
        metrics.retain(|name, _| known.get(name).is_none());
        Self { step, seconds, outcomes, swapped_reward_mean: Outcomes::of(swapped).reward_mean, metrics, summary }
    }
}

/// An evaluation's answers in LaMP-QA's layout.
pub fn responses(groups: &[Group]) -> BTreeMap<&str, [Response; 1]> {
    episodes(groups).map(|(group, trajectory)| (group.example_id.as_str(), [trajectory.into()])).collect()
}

pub fn rubric_scores(groups: &[Group]) -> Vec<QuestionScore> {
    let score = |(group, trajectory): (&Group, &Trajectory)| {
        let score = trajectory.score.as_ref().filter(|score| score.parts.contains_key("rubric"))?;
        Some(QuestionScore::new(&group.example_id, group.aspects.iter().cloned(), &score.verdicts))
    };
    episodes(groups).filter_map(score).collect()
}

pub fn spans(trajectory: &Trajectory) -> Vec<(Author, String)> {
    trajectory.transcript.spans().map(|(author, _)| author).zip(trajectory.texts.clone()).collect()
}

pub fn response_line(step: u32, group: &Group, trajectory: &Trajectory) -> Value {
    json!({
        "step": step,
        "example_id": group.example_id,
        "domain": group.domain,
        "queries": trajectory.queries,
        "answer": trajectory.answer,
        "reward": trajectory.reward(),
        "metrics": Measured::of_episode(group, trajectory).map(|measured| measured.values),
        "aspects": group.aspects,
        "verdicts": trajectory.score.as_ref().map(|score| &score.verdicts),
        "spans": spans(trajectory),
    })
}

/// `place` is the group's among those of its step.
pub fn trajectory_line(
    step: u32,
    (place, group): (usize, &Group),
    trajectory: &Trajectory,
    advantage: Option<f64>,
) -> Value {
    let transcript = &trajectory.transcript;
    let (mut trained, mut logprobs) = (vec![0_u8; transcript.tokens().len()], vec![0.0; transcript.tokens().len()]);
    for (position, draw) in transcript.draws() {
        (trained[position], logprobs[position]) = (advantage.is_some().into(), draw.logprob);
    }
    json!({
        "step": step,
        "example_id": group.example_id,
        "group": place,
        "policy_version": group.policy_version,
        "tokens": transcript.tokens(),
        "trained": trained,
        "logprobs": logprobs,
        "queries": trajectory.queries,
        "answer": trajectory.answer,
        "well_formed": trajectory.well_formed,
        "reward": trajectory.reward(),
        "reward_parts": trajectory.score.as_ref().map(|score| &score.parts),
        "verdicts": trajectory.score.as_ref().map(|score| &score.verdicts),
        "non_personalized": group.non_personalized,
        "advantage": advantage,
        "aspects": group.aspects,
        "spans": spans(trajectory),
    })
}
