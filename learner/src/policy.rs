//! The policy's loss over a mini-batch, and the statistics that are gathered on the way.

use forage_core::recipe::{Recipe, Train};
use forage_core::task::UpdateStats;
use forage_model::placement::Placement;
use forage_model::ranks::Ranks;
use tch::{Kind, Tensor};

use crate::body::Body;
use crate::dealer::Objective;
use crate::head::{Head, Scored};
use crate::loss::{self, Evidence, TokenLoss};
use crate::pack::MicroBatch;

pub(crate) struct PolicyObjective<'a> {
    /// The recipe's, with `importance_weights` decided.
    train: Train,
    temperature: f64,
    /// `None` in a supervised update.
    evidence: Option<&'a Evidence>,
    head_chunk: usize,
    /// The trained tokens of the whole mini-batch, which every sum is divided by.
    tokens: usize,
    /// They stay on the device, so that no micro-batch waits for it.
    means: Means,
    largest_gap: Tensor,
}

/// This rank's part of the means over the mini-batch's trained tokens. Each has one value.
struct Means {
    loss: Tensor,
    kl: Tensor,
    clipped: Tensor,
    entropy: Tensor,
    sampler_kl: Tensor,
    on_policy: Tensor,
}

/// What one optimizer step saw.
#[derive(Default)]
pub(crate) struct StepStats {
    pub stats: UpdateStats,
    /// How many tokens `stats.sampler_kl` is the mean of.
    pub on_policy_tokens: f64,
}

impl<'a> PolicyObjective<'a> {
    pub fn new(
        recipe: &Recipe,
        evidence: Option<&'a Evidence>,
        head_chunk: usize,
        tokens: usize,
        placement: Placement,
    ) -> Self {
        let zero = || placement.floats([0.0]);
        Self {
            train: Train { importance_weights: recipe.importance_weights(), ..recipe.train.clone() },
            // Demonstrations were not sampled.
            temperature: if evidence.is_some() { recipe.rollout.temperature } else { 1.0 },
            evidence,
            head_chunk,
            tokens,
            means: Means {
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

    /// One chunk's part of the mini-batch's mean loss.
    fn chunk_loss(&mut self, scored: &Scored) -> Tensor {
        let part_of_mean = |values: &Tensor| values.sum(Kind::Float) / self.tokens as f64;
        let evidence = self.evidence.map(|evidence| evidence.select(&scored.index));
        let TokenLoss { loss, kl, clipped, gap } = match &evidence {
            Some(evidence) => loss::clipped_surrogate(scored, evidence, &self.train),
            None => loss::imitation(&scored.logprob),
        };
        let loss = part_of_mean(&loss);

        let _no_grad = tch::no_grad_guard();
        self.means.loss += &loss;
        self.means.kl += part_of_mean(&kl);
        self.means.clipped += part_of_mean(&clipped);
        self.means.entropy += part_of_mean(&scored.entropy);
        if let Some(evidence) = &evidence {
            self.means.sampler_kl += part_of_mean(&loss::sampler_kl(scored, evidence));
            self.means.on_policy += part_of_mean(&evidence.on_policy);
        }
        self.largest_gap = self.largest_gap.maximum(&gap.max());
        loss
    }

    /// Adds up all ranks' parts.
    pub fn stats(self, ranks: &Ranks) -> StepStats {
        let total = |mean: Tensor| ranks.sum(mean).double_value(&[0]);
        let on_policy_share = total(self.means.on_policy);
        let sampler_kl = total(self.means.sampler_kl);
        let stats = UpdateStats {
            loss: total(self.means.loss),
            kl: total(self.means.kl),
            clipped_share: total(self.means.clipped),
            entropy: total(self.means.entropy),
            sampler_kl: if on_policy_share > 0.0 { Some(sampler_kl / on_policy_share) } else { None },
            logprob_gap_max: ranks.max(self.largest_gap).double_value(&[0]),
            trained_tokens: self.tokens as u64,
            ..UpdateStats::default()
        };
        StepStats { stats, on_policy_tokens: on_policy_share * self.tokens as f64 }
    }
}

impl Objective for PolicyObjective<'_> {
    fn gradient(&mut self, policy: &Body, hidden: &Tensor, batch: &MicroBatch, settle: &mut dyn FnMut()) -> Tensor {
        let head = Head { decoder: &policy.decoder, temperature: self.temperature, chunk: self.head_chunk };
        head.backward(hidden, &batch.predictions, |scored| {
            settle();
            self.chunk_loss(scored)
        })
    }
}
