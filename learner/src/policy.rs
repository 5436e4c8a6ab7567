//! The policy's loss over a mini-batch, and the statistics that are gathered on the way.

use forage_core::recipe::{Recipe, Train};
use forage_core::task::UpdateStats;
use forage_model::placement::Placement;
use forage_model::ranks::Ranks;
use tch::{Kind, Tensor};

use crate::head::{Head, TokenScores};
use crate::loss::{self, LossInputs, TokenLoss};
use crate::model::Model;
use crate::objective::Objective;
use crate::pack::MicroBatch;
use crate::stats::StepStats;

pub(crate) struct PolicyObjective<'a> {
    /// The recipe's `train` table, with `importance_weights = "auto"` resolved.
    train: Train,
    temperature: f64,
    /// Per-token tensors for the whole batch, or `None` in a supervised update.
    inputs: Option<&'a LossInputs>,
    head_chunk_tokens: usize,
    /// The number of trained tokens in the whole mini-batch, which every sum is divided by.
    mini_batch_tokens: usize,
    means: PartialMeans,
    /// The largest gap so far between the sampler's and the learner's log-probability.
    largest_gap: Tensor,
}

/// This rank's part of the means over the mini-batch's trained tokens. Each tensor has the shape `[1]`.
///
/// They stay on the device, because reading one would make the host wait for it in every micro-batch.
struct PartialMeans {
    loss: Tensor,
    kl: Tensor,
    clipped: Tensor,
    entropy: Tensor,
    sampler_kl: Tensor,
    on_policy: Tensor,
}

impl Objective for PolicyObjective<'_> {
    fn backward_through_head(
        &mut self,
        policy: &Model,
        hidden: &Tensor,
        micro_batch: &MicroBatch,
        accumulate_in_f32: &mut dyn FnMut(),
    ) -> Tensor {
        let head = Head { decoder: &policy.decoder, temperature: self.temperature, chunk: self.head_chunk_tokens };
        head.backward(hidden, &micro_batch.predictions, |scores| {
            // This takes the previous chunk's gradients off the head's weights, before this chunk's backward pass.
            accumulate_in_f32();
            self.chunk_loss(scores)
        })
    }
}

impl<'a> PolicyObjective<'a> {
    pub fn new(
        recipe: &Recipe,
        inputs: Option<&'a LossInputs>,
        head_chunk_tokens: usize,
        mini_batch_tokens: usize,
        placement: Placement,
    ) -> Self {
        let zero = || placement.floats([0.0]);
        Self {
            train: Train { importance_weights: recipe.importance_weights(), ..recipe.train.clone() },
            // RL scores tokens at the temperature that they were sampled at. Supervised learning uses none.
            temperature: if inputs.is_some() { recipe.rollout.temperature } else { 1.0 },
            inputs,
            head_chunk_tokens,
            mini_batch_tokens,
            means: PartialMeans {
                loss: zero(),
                kl: zero(),
                clipped: zero(),
                entropy: zero(),
                sampler_kl: zero(),
                on_policy: zero(),
            },
            largest_gap: zero(),
        }
    }

    /// Returns one chunk's part of the mini-batch's mean loss, and adds the chunk to the statistics.
    fn chunk_loss(&mut self, scores: &TokenScores) -> Tensor {
        let part_of_mean = |values: &Tensor| values.sum(Kind::Float) / self.mini_batch_tokens as f64;
        let chunk_inputs = self.inputs.map(|inputs| inputs.select(&scores.index));
        let TokenLoss { loss, kl, clipped, gap } = match &chunk_inputs {
            Some(inputs) => loss::clipped_surrogate(scores, inputs, &self.train),
            None => loss::cross_entropy(&scores.logprob),
        };
        let loss = part_of_mean(&loss);

        let _no_grad = tch::no_grad_guard();
        self.means.loss += &loss;
        self.means.kl += part_of_mean(&kl);
        self.means.clipped += part_of_mean(&clipped);
        self.means.entropy += part_of_mean(&scores.entropy);
        if let Some(inputs) = &chunk_inputs {
            self.means.sampler_kl += part_of_mean(&loss::sampler_kl(scores, inputs));
            self.means.on_policy += part_of_mean(&inputs.on_policy);
        }
        self.largest_gap = self.largest_gap.maximum(&gap.max());
        loss
    }

    /// Combines all ranks' parts into the statistics of the whole mini-batch.
    pub fn all_reduce_stats(self, ranks: &Ranks) -> StepStats {
        let sum_over_ranks = |part: Tensor| ranks.sum(part).double_value(&[0]);
        let on_policy_share = sum_over_ranks(self.means.on_policy);
        let sampler_kl = sum_over_ranks(self.means.sampler_kl);
        let stats = UpdateStats {
            loss: sum_over_ranks(self.means.loss),
            kl: sum_over_ranks(self.means.kl),
            clipped_share: sum_over_ranks(self.means.clipped),
            entropy: sum_over_ranks(self.means.entropy),
            // Stale tokens count as 0 in the mean over all tokens. Dividing makes it the mean over on-policy tokens.
            sampler_kl: if on_policy_share > 0.0 { Some(sampler_kl / on_policy_share) } else { None },
            logprob_gap_max: ranks.max(self.largest_gap).double_value(&[0]),
            trained_tokens: self.mini_batch_tokens as u64,
            ..UpdateStats::default()
        };
        StepStats { stats, on_policy_tokens: on_policy_share * self.mini_batch_tokens as f64 }
    }
}
