//! Deals a batch's micro-batches to the ranks, and makes them smaller when any rank runs out of memory.

use forage_core::recipe::Learner;
use forage_model::ranks::Ranks;
use forage_model::thread::guarded;
use forage_model::{ModelError, Result};
use tch::{Kind, Tensor};

use crate::Trainee;
use crate::batch::Batch;
use crate::body::Body;
use crate::pack::{MicroBatch, Sample, pack};

const MOST_HALVINGS: u32 = 8;

pub(crate) struct Dealer {
    pub ranks: Ranks,
    limits: Learner,
    halvings: u32,
}

/// A loss over one micro-batch after another.
pub(crate) trait Objective {
    /// See [`Trainee::learn`].
    fn gradient(&mut self, body: &Body, hidden: &Tensor, batch: &MicroBatch, settle: &mut dyn FnMut()) -> Tensor;
}

impl Dealer {
    pub fn new(ranks: Ranks, limits: Learner) -> Self {
        Self { ranks, limits, halvings: 0 }
    }

    /// All ranks' micro-batches, largest first, so that those which run side by side take about as long.
    pub fn pack<'a>(&self, samples: &[Sample<'a>]) -> Vec<MicroBatch<'a>> {
        let mut budget = self.limits.micro_batch_tokens >> self.halvings;
        let mut all = pack(samples, budget);
        while all.len() < self.ranks.size().min(samples.len()) && budget > 0 {
            budget = all.iter().map(|each| each.tokens.len()).max().unwrap_or(0).min(budget) * 3 / 4;
            all = pack(samples, budget);
        }
        all.sort_by_key(|each| std::cmp::Reverse(each.tokens.len()));
        all
    }

    /// Repeats `attempt` on every rank until it fits on all of them. It is given the head's chunk.
    fn fit<T>(&mut self, mut attempt: impl FnMut(&Self, usize) -> Result<T>) -> Result<T> {
        loop {
            let outcome = attempt(self, (self.limits.head_chunk_tokens >> self.halvings).max(1));
            if !self.ranks.any(outcome.as_ref().is_err_and(ModelError::is_out_of_memory)) {
                return self.ranks.agree(outcome);
            }
            if self.halvings == MOST_HALVINGS {
                let advice = "`forage doctor RECIPE` says what to change";
                return Err(ModelError::Refused(format!("out of memory, however small the micro-batch: {advice}")));
            }
            self.halvings += 1;
            let tokens = self.limits.micro_batch_tokens >> self.halvings;
            tracing::warn!("out of memory: trying again with micro-batches of {tokens} tokens");
        }
    }

    /// A column, on every rank, from a pass that gives a value for each target of a micro-batch.
    pub fn column(&mut self, batch: &Batch, pass: impl Fn(&MicroBatch, usize) -> Tensor) -> Result<Tensor> {
        let (_no_grad, placement) = (tch::no_grad_guard(), batch.placement);
        let own = self.fit(|dealer, chunk| {
            guarded(|| {
                let all = batch.mini_batches.iter().flat_map(|samples| dealer.pack(samples));
                let empty = Tensor::zeros(batch.trained_tokens as i64, (Kind::Float, placement.device));
                Ok(all.skip(dealer.ranks.rank()).step_by(dealer.ranks.size()).fold(empty, |mut column, each| {
                    column.index_copy_(
                        0,
                        &placement.indices(each.targets().map(|target| target.index)),
                        &pass(&each, chunk),
                    )
                }))
            })
        })?;
        Ok(self.ranks.sum(own))
    }

    /// Sets the trainee's gradient to that of a mini-batch. Returns the objective, as this rank's part left it.
    pub fn descend<O: Objective>(
        &mut self,
        trainee: &mut Trainee,
        samples: &[Sample],
        start: impl Fn(usize) -> O,
    ) -> Result<O> {
        self.fit(|dealer, chunk| {
            let (mut objective, mut outcome) = (start(chunk), Ok(()));
            let activation_bytes = dealer.limits.activations_mb << 20 >> dealer.halvings;
            trainee.clear_gradient();
            for round in dealer.pack(samples).chunks(dealer.ranks.size()) {
                let own = round.get(dealer.ranks.rank()).filter(|_| outcome.is_ok());
                let learnt = trainee.learn(own, activation_bytes, |body, hidden, batch, settle| {
                    objective.gradient(body, hidden, batch, settle)
                });
                outcome = outcome.and(learnt);
            }
            outcome.map(|()| objective)
        })
    }
}
