//! The LM head: logits, and the log-probabilities of given tokens.
//!
//! Logits are f32 whatever the model's precision. In bf16 a logit near 20 would be rounded to a multiple of 1/8, and
//! the sampler and the learner would often round it to different sides.

use forage_core::codec::Token;
use tch::{Kind, Tensor};

use super::differentiable::norm;
use super::model::Decoder;
use crate::ops::{Score, ScoreBackward, Targets};
use crate::restriction::Restriction;
use crate::staging::Staging;

/// One distribution over the next token, and the tokens to score under it.
pub struct RowToScore<'a> {
    /// The tokens that the distribution is normalised over, if not all of them.
    pub allowed: Option<&'a [Token]>,
    pub targets: Vec<Token>,
}

pub struct Scores {
    /// Each row's targets in turn. Shape: `[targets]`.
    pub logprobs: Tensor,
    /// For each target, the entropy of its row's distribution. Shape: `[targets]`.
    pub entropies: Tensor,
}

impl Decoder {
    /// The final norm of the last layer's output, which is what a head reads. It is differentiable.
    pub fn features(&self, hidden: &Tensor) -> Tensor {
        norm(hidden, &self.final_norm, self.placement).values
    }

    /// `[rows, vocabulary]` logits, from the last layer's output. It is differentiable.
    pub fn logits(&self, hidden: &Tensor) -> Tensor {
        let features = self.features(hidden);
        let kind = self.placement.kind;
        self.head.record_gradient(&features, self.logits_of_features(&features), move |upstream| upstream.to_kind(kind))
    }

    /// It records no gradient.
    pub(crate) fn logits_of_features(&self, features: &Tensor) -> Tensor {
        self.head.forward_in_f32(features)
    }

    /// Scores each row's targets as the sampler would have, from the last layer's output. It is differentiable.
    pub fn score(&self, hidden: &Tensor, rows: &[RowToScore], temperature: f64) -> Scores {
        let mut staging = Staging::default();
        let restriction = Restriction::stage(rows.iter().map(|row| row.allowed), &mut staging);
        let mut target_rows = Vec::new();
        let mut target_starts = vec![0];
        for (index, row) in rows.iter().enumerate() {
            target_rows.extend(std::iter::repeat_n(index as i32, row.targets.len()));
            target_starts.push(target_rows.len() as i32);
        }
        let target_rows = staging.integers(target_rows);
        let target_starts = staging.integers(target_starts);
        let target_tokens = staging.integers(rows.iter().flat_map(|row| &row.targets).map(|&token| token as i32));
        let buffer = staging.upload(self.placement.device);

        let targets = Targets {
            rows: target_rows.in_buffer(&buffer),
            tokens: target_tokens.in_buffer(&buffer),
            starts: target_starts.in_buffer(&buffer),
        };
        let restrict = |mut logits: Tensor| {
            if let Some(restriction) = &restriction {
                let _ = restriction.apply(&mut logits, &buffer);
            }
            logits
        };
        if !self.placement.is_fused() {
            return score_with_autograd(&restrict(self.logits(hidden)), &targets, temperature);
        }
        let features = self.features(hidden);
        self.score_fused(&features, restrict(self.logits_of_features(&features)), targets, temperature)
    }

    /// Keeps only the logits for going back, where autograd would keep several tensors of their size.
    fn score_fused(&self, features: &Tensor, logits: Tensor, targets: Targets, temperature: f64) -> Scores {
        let placement = self.placement;
        let target_rows = targets.rows.shallow_clone();
        let target_count = target_rows.size()[0];
        let row_count = logits.size()[0];

        let log_totals = placement.empty_floats(&[row_count]);
        let entropies = placement.empty_floats(&[row_count]);
        placement.run(&Score { logits: &logits, temperature, log_totals: &log_totals, entropies: &entropies });
        let target_logits = logits.index(&[Some(&targets.rows), Some(&targets.tokens)]);
        let logprobs = target_logits / temperature - log_totals.index_select(0, &targets.rows);

        // One node of the autograd graph has one output, so the two results travel joined.
        let joined = Tensor::cat(&[&logprobs, &entropies], 0);
        let joined = self.head.record_gradient(features, joined, move |upstream| {
            let gradient = placement.empty(&logits.size());
            placement.run(&ScoreBackward {
                forward: Score { logits: &logits, temperature, log_totals: &log_totals, entropies: &entropies },
                targets: &targets,
                // They are copied, because a kernel needs each of its tensors to start at an aligned address.
                target_gradients: &upstream.narrow(0, 0, target_count).copy(),
                entropy_gradients: &upstream.narrow(0, target_count, row_count).copy(),
                gradient: &gradient,
            });
            gradient
        });
        Scores {
            logprobs: joined.narrow(0, 0, target_count),
            entropies: joined.narrow(0, target_count, row_count).index_select(0, &target_rows),
        }
    }
}

fn score_with_autograd(logits: &Tensor, targets: &Targets, temperature: f64) -> Scores {
    let distributions = (logits / temperature).log_softmax(1, Kind::Float);
    let entropies = -(distributions.exp() * &distributions).sum_dim_intlist(1, false, Kind::Float);
    Scores {
        logprobs: distributions.index(&[Some(&targets.rows), Some(&targets.tokens)]),
        entropies: entropies.index_select(0, &targets.rows),
    }
}
