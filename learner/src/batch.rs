//! One update's trajectories, split into mini-batches. A column holds a value per trained token, trajectory by
//! trajectory, however they were packed.

use std::ops::Range;

use forage_core::advantage::advantages;
use forage_core::recipe::Recipe;
use forage_core::trajectory::{Draw, Group, Transcript};
use forage_model::Result;
use forage_model::decoder::Decoder;
use forage_model::placement::Placement;
use tch::Tensor;

use crate::pack::Sample;

pub(crate) struct Batch<'a> {
    pub members: Vec<Member<'a>>,
    /// Each makes one optimizer step per epoch. None is empty.
    pub mini_batches: Vec<Vec<Sample<'a>>>,
    pub trained_tokens: usize,
    pub placement: Placement,
}

pub(crate) struct Member<'a> {
    transcript: &'a Transcript,
    /// Its part of a column.
    pub targets: Range<usize>,
    pub reward: f64,
    pub group_advantage: f64,
    /// Sampled from the weights that this update starts from.
    pub on_policy: bool,
}

impl<'a> Batch<'a> {
    /// The batch that makes `version`, in up to `parts` mini-batches. Unscored trajectories are left out.
    pub fn new(groups: &'a [Group], recipe: &Recipe, version: u32, parts: usize, decoder: &Decoder) -> Result<Self> {
        let mut batch =
            Self { members: Vec::new(), mini_batches: Vec::new(), trained_tokens: 0, placement: decoder.placement };
        for part in 0..parts {
            let first = batch.members.len();
            for group in &groups[part * groups.len() / parts..(part + 1) * groups.len() / parts] {
                batch.admit(group, recipe, version, decoder)?;
            }
            let sample =
                |member: &Member<'a>| Sample { transcript: member.transcript, first_target: member.targets.start };
            let trained = batch.members[first..].iter().filter(|member| !member.targets.is_empty());
            batch.mini_batches.push(trained.map(sample).collect());
        }
        batch.mini_batches.retain(|mini_batch| !mini_batch.is_empty());
        Ok(batch)
    }

    fn admit(&mut self, group: &'a Group, recipe: &Recipe, version: u32, decoder: &Decoder) -> Result<()> {
        for (trajectory, advantage) in group.trajectories.iter().zip(advantages(group, &recipe.train)) {
            let Some(group_advantage) = advantage.or(recipe.is_supervised(version).then_some(0.0)) else { continue };
            let transcript = &trajectory.transcript;
            let allowed = transcript.draws().flat_map(|(_, draw)| draw.allowed.iter().flatten());
            decoder.check_tokens(transcript.tokens().iter().chain(allowed))?;
            let targets = self.trained_tokens..self.trained_tokens + transcript.draws().count();
            self.trained_tokens = targets.end;
            self.members.push(Member {
                transcript,
                targets,
                reward: trajectory.reward().unwrap_or_default(),
                group_advantage,
                on_policy: group.policy_version.saturating_add(1) == version,
            });
        }
        Ok(())
    }

    pub fn column(&self, value: impl Fn(&Member, &Draw) -> f32) -> Tensor {
        let draws =
            self.members.iter().flat_map(|member| member.transcript.draws().map(move |(_, draw)| (member, draw)));
        self.placement.floats(draws.map(|(member, draw)| value(member, draw)))
    }
}

/// What a mini-batch's losses are divided by, so that how it is split over micro-batches and ranks changes nothing.
pub(crate) fn count_targets(mini_batch: &[Sample]) -> usize {
    mini_batch.iter().map(|sample| sample.transcript.draws().count()).sum()
}
