//! What the policy is trained on.

use forage_core::recipe::Recipe;
use forage_core::task::UpdateStats;
use forage_model::placement::Placement;
use forage_model::ranks::Ranks;
use tch::{Kind, Tensor};

use crate::body::Body;
use crate::dealer::Objective;
use crate::head::Head;
use crate::loss::{self, Evidence, TokenLoss};
use crate::pack::MicroBatch;

pub(crate) struct PolicyObjective<'a> {
    recipe: &'a Recipe,
    /// `None` in a supervised update.
    evidence: Option<&'a Evidence>,
    chunk: usize,
    /// In the whole mini-batch.
    tokens: usize,
    /// Of the loss, the KL, the clipped tokens and the entropy.
    means: Tensor,
    largest_gap: Tensor,
}

impl<'a> PolicyObjective<'a> {
    pub fn new(
        recipe: &'a Recipe,
        evidence: Option<&'a Evidence>,
        chunk: usize,
        tokens: usize,
        placement: Placement,
    ) -> Self {
        Self {
            recipe,
            evidence,
            chunk,
            tokens,
            means: placement.floats([0.0; 4]),
            largest_gap: placement.floats([0.0]),
        }
    }

    pub fn stats(self, ranks: &Ranks) -> UpdateStats {
        let means = ranks.sum(self.means);
        let [loss, kl, clipped_share, entropy] = [0, 1, 2, 3].map(|index| means.double_value(&[index]));
        let (logprob_gap_max, trained_tokens) = (ranks.max(self.largest_gap).double_value(&[0]), self.tokens as u64);
        UpdateStats { loss, kl, clipped_share, entropy, logprob_gap_max, trained_tokens, ..UpdateStats::default() }
    }
}

impl Objective for PolicyObjective<'_> {
    fn gradient(&mut self, policy: &Body, hidden: &Tensor, batch: &MicroBatch, settle: &mut dyn FnMut()) -> Tensor {
        let temperature = self.evidence.map_or(1.0, |_| self.recipe.rollout.temperature);
        Head { decoder: &policy.decoder, temperature, chunk: self.chunk }.backward(
            hidden,
            &batch.predictions,
            |scored| {
                settle();
                let TokenLoss { loss, kl, clipped, gap } = match self.evidence {
                    Some(evidence) => {
                        loss::clipped_surrogate(scored, &evidence.select(&scored.index), &self.recipe.train)
                    }
                    None => loss::imitation(&scored.logprob),
                };
                let means =
                    [&loss, &kl, &clipped, &scored.entropy].map(|each| each.sum(Kind::Float) / self.tokens as f64);
                self.means += Tensor::stack(&means, 0).detach();
                self.largest_gap = self.largest_gap.maximum(&gap.max());
                means[0].shallow_clone()
            },
        )
    }
}
