//! The LM head, run on trained positions only and a chunk at a time, so that logits never fill memory.

use forage_core::codec::Token;
use forage_model::decoder::Decoder;
use tch::{Kind, Tensor};

use crate::pack::{Prediction, Target};

/// Low enough that a barred token's probability is 0, and finite so that 0 × log 0 is too.
const BARRED: f32 = -1e9;

/// Some trained tokens under the weights being trained. Each tensor has the shape `[tokens]`.
pub struct Scored {
    pub logprob: Tensor,
    /// Of the distribution that the token was drawn from.
    pub entropy: Tensor,
    /// Each token's [`crate::pack::Target::index`].
    pub index: Tensor,
}

pub struct Head<'a> {
    pub decoder: &'a Decoder,
    /// The sampler's.
    pub temperature: f64,
    pub chunk: usize,
}

impl Head<'_> {
    /// The log-probability of every target, with no gradient.
    pub fn logprobs(&self, hidden: &Tensor, predictions: &[Prediction]) -> Tensor {
        let _no_grad = tch::no_grad_guard();
        let chunks = predictions.chunks(self.chunk).map(|chunk| {
            self.of_targets(&self.distributions(&hidden.index_select(0, &self.rows(chunk)), chunk), chunk)
        });
        Tensor::cat(&chunks.collect::<Vec<_>>(), 0)
    }

    /// The gradient at `hidden` of the sum of `loss` over the chunks.
    pub fn backward(
        &self,
        hidden: &Tensor,
        predictions: &[Prediction],
        mut loss: impl FnMut(&Scored) -> Tensor,
    ) -> Tensor {
        let hidden = hidden.detach();
        let mut gradient = hidden.zeros_like();
        for chunk in predictions.chunks(self.chunk) {
            let rows = self.rows(chunk);
            let input = hidden.index_select(0, &rows).set_requires_grad(true);
            loss(&self.score(&input, chunk)).backward();
            gradient = gradient.index_add_(0, &rows, &input.grad());
        }
        gradient
    }

    fn rows(&self, chunk: &[Prediction]) -> Tensor {
        self.decoder.placement.indices(chunk.iter().map(|prediction| prediction.row))
    }

    fn score(&self, hidden: &Tensor, chunk: &[Prediction]) -> Scored {
        let (placement, distributions) = (self.decoder.placement, self.distributions(hidden, chunk));
        let entropies = -(distributions.exp() * &distributions).sum_dim_intlist(1, false, Kind::Float);
        Scored {
            logprob: self.of_targets(&distributions, chunk),
            entropy: entropies.index_select(0, &placement.indices(targets(chunk).map(|(row, _)| row))),
            index: placement.indices(targets(chunk).map(|(_, target)| target.index)),
        }
    }

    fn of_targets(&self, distributions: &Tensor, chunk: &[Prediction]) -> Tensor {
        let cells = targets(chunk).map(|(row, target)| self.cell(row, target.token));
        distributions.view(-1).index_select(0, &self.decoder.placement.indices(cells))
    }

    fn cell(&self, row: usize, token: Token) -> usize {
        row * self.decoder.config.vocabulary as usize + token as usize
    }

    /// `[rows, vocabulary]` log-probabilities, each over the same allowed set as the sampler's.
    fn distributions(&self, hidden: &Tensor, chunk: &[Prediction]) -> Tensor {
        let placement = self.decoder.placement;
        let mut logits = self.decoder.logits(hidden);
        if self.temperature != 1.0 {
            logits /= self.temperature;
        }
        if chunk.iter().any(|prediction| prediction.allowed.is_some()) {
            let closed = chunk.iter().map(|each| if each.allowed.is_some() { BARRED } else { 0.0 });
            let open = chunk.iter().enumerate().flat_map(|(row, each)| {
                each.allowed.unwrap_or_default().iter().map(move |&token| self.cell(row, token))
            });
            let mask = placement.floats(closed).unsqueeze(1).expand_as(&logits).contiguous();
            logits += mask.view(-1).index_fill_(0, &placement.indices(open), 0.0).view_as(&mask);
        }
        logits.log_softmax(1, Kind::Float)
    }
}

/// Each target, with its prediction's place in the chunk.
fn targets<'a>(chunk: &'a [Prediction]) -> impl Iterator<Item = (usize, &'a Target)> {
    chunk.iter().enumerate().flat_map(|(row, each)| each.targets.iter().map(move |target| (row, target)))
}
