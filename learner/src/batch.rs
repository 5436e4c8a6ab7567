//! One update's trajectories, with GRPO's advantages, split into mini-batches.
//!
//! A *trained token* is one that the policy wrote. The batch numbers its trained tokens from 0, trajectory after
//! trajectory. A *per-token tensor* has the shape `[trained_tokens]` and is in that order, with no padding. Each token
//! keeps its number when it is packed, so any micro-batch can look up its tokens in such a tensor.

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
    pub sequences: Vec<Sequence<'a>>,
    /// Each mini-batch makes one optimizer step per epoch. No mini-batch is empty.
    pub mini_batches: Vec<Vec<Sample<'a>>>,
    /// The length of a per-token tensor.
    pub trained_tokens: usize,
    /// Where the per-token tensors live.
    pub placement: Placement,
}

/// A trajectory in the batch.
pub(crate) struct Sequence<'a> {
    transcript: &'a Transcript,
    /// Where its trained tokens are in a per-token tensor.
    pub token_range: Range<usize>,
    pub reward: f64,
    /// GRPO's advantage, which compares the reward with the rest of the group.
    pub group_advantage: f64,
    /// Whether it was sampled from the weights that this update starts from. If not, it is *stale*.
    pub on_policy: bool,
}

impl<'a> Batch<'a> {
    /// The batch of the update that makes `version`. Each mini-batch gets an equal share of whole groups, in order.
    pub fn new(
        groups: &'a [Group],
        recipe: &Recipe,
        version: u32,
        mini_batch_count: usize,
        decoder: &Decoder,
    ) -> Result<Self> {
        let mut batch =
            Self { sequences: Vec::new(), mini_batches: Vec::new(), trained_tokens: 0, placement: decoder.placement };
        for index in 0..mini_batch_count {
            let first_group = index * groups.len() / mini_batch_count;
            let end_group = (index + 1) * groups.len() / mini_batch_count;
            let first_sequence = batch.sequences.len();
            for group in &groups[first_group..end_group] {
                batch.add_group(group, recipe, version, decoder)?;
            }
            let mini_batch = samples_of(&batch.sequences[first_sequence..]);
            if !mini_batch.is_empty() {
                batch.mini_batches.push(mini_batch);
            }
        }
        Ok(batch)
    }

    fn add_group(&mut self, group: &'a Group, recipe: &Recipe, version: u32, decoder: &Decoder) -> Result<()> {
        let on_policy = group.policy_version.saturating_add(1) == version;
        for (trajectory, advantage) in group.trajectories.iter().zip(advantages(group, &recipe.train)) {
            let group_advantage = match advantage {
                Some(advantage) => advantage,
                // Demonstrations have no reward, and a supervised update needs none.
                None if recipe.is_supervised(version) => 0.0,
                // RL cannot use a trajectory whose scoring failed.
                None => continue,
            };
            let transcript = &trajectory.transcript;
            check_vocabulary(transcript, decoder)?;

            let first_token = self.trained_tokens;
            self.trained_tokens += transcript.draws().count();
            self.sequences.push(Sequence {
                transcript,
                token_range: first_token..self.trained_tokens,
                reward: trajectory.reward().unwrap_or_default(),
                group_advantage,
                on_policy,
            });
        }
        Ok(())
    }

    /// Builds a per-token tensor by calling `value` for each trained token.
    pub fn per_token(&self, value: impl Fn(&Sequence, &Draw) -> f32) -> Tensor {
        let mut values = Vec::with_capacity(self.trained_tokens);
        for sequence in &self.sequences {
            for (_position, draw) in sequence.transcript.draws() {
                values.push(value(sequence, draw));
            }
        }
        self.placement.floats(values)
    }
}

/// The sequences that have a trained token, in the form that packing takes.
fn samples_of<'a>(sequences: &[Sequence<'a>]) -> Vec<Sample<'a>> {
    sequences
        .iter()
        .filter(|sequence| !sequence.token_range.is_empty())
        .map(|sequence| Sample { transcript: sequence.transcript, first_target: sequence.token_range.start })
        .collect()
}

/// Fails if the transcript names a token that the model does not have.
fn check_vocabulary(transcript: &Transcript, decoder: &Decoder) -> Result<()> {
    let allowed_tokens = transcript.draws().flat_map(|(_, draw)| draw.allowed.iter().flatten());
    decoder.check_tokens(transcript.tokens().iter().chain(allowed_tokens))
}

/// The number of trained tokens in a mini-batch.
pub(crate) fn count_trained_tokens(mini_batch: &[Sample]) -> usize {
    mini_batch.iter().map(|sample| sample.transcript.draws().count()).sum()
}
