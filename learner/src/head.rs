//! The LM head, run on trained positions only and a chunk at a time, so that logits never fill memory.

use forage_model::decoder::{Decoder, RowToScore, Scores};
use tch::Tensor;

use crate::pack::Prediction;

/// What the weights being trained give for one chunk's trained tokens. Each tensor has the shape `[tokens]`.
pub struct TokenScores {
    pub logprob: Tensor,
    /// The entropy of the whole distribution at the token's position.
    pub entropy: Tensor,
    /// Each token's [`crate::pack::Target::index`], by which the loss looks up its advantage and its other inputs.
    pub index: Tensor,
}

/// An old name, kept for compatibility.
pub type Scored = TokenScores;

/// Turns the last layer's output into the log-probabilities of the trained tokens.
pub struct Head<'a> {
    pub decoder: &'a Decoder,
    /// The temperature that the tokens were sampled at. It is 1 in a supervised update.
    pub temperature: f64,
    /// The number of predictions whose logits are computed at once: `learner.head_chunk_tokens`.
    pub chunk: usize,
}

impl Head<'_> {
    /// The log-probability of every target, with no gradient. `hidden` is the last layer's output.
    pub fn logprobs(&self, hidden: &Tensor, predictions: &[Prediction]) -> Tensor {
        let _no_grad = tch::no_grad_guard();
        let mut logprobs = Vec::new();
        for chunk in predictions.chunks(self.chunk) {
            logprobs.push(self.score(&hidden.index_select(0, &self.rows(chunk)), chunk).logprobs);
        }
        Tensor::cat(&logprobs, 0)
    }

    /// Backpropagates each chunk's `loss` through the head, and returns their sum's gradient with respect to `hidden`.
    ///
    /// Each chunk goes forward and back before the next one starts, so that its logits can be freed.
    pub fn backward(
        &self,
        hidden: &Tensor,
        predictions: &[Prediction],
        mut loss: impl FnMut(&TokenScores) -> Tensor,
    ) -> Tensor {
        let hidden = hidden.detach();
        let mut gradient = hidden.zeros_like();
        for chunk in predictions.chunks(self.chunk) {
            let rows = self.rows(chunk);
            let input = hidden.index_select(0, &rows).set_requires_grad(true);
            let Scores { logprobs, entropies } = self.score(&input, chunk);
            let targets = chunk.iter().flat_map(|prediction| &prediction.targets);
            let index = self.decoder.placement.indices(targets.map(|target| target.index));
            loss(&TokenScores { logprob: logprobs, entropy: entropies, index }).backward();
            gradient = gradient.index_add_(0, &rows, &input.grad());
        }
        gradient
    }

    fn rows(&self, chunk: &[Prediction]) -> Tensor {
        self.decoder.placement.indices(chunk.iter().map(|prediction| prediction.row))
    }

    /// The log-probability and the entropy of each target. `hidden` has one row for each prediction in `chunk`.
    ///
    /// Each distribution is normalised over the same allowed tokens as the sampler's was.
    fn score(&self, hidden: &Tensor, chunk: &[Prediction]) -> Scores {
        let mut rows = Vec::new();
        for prediction in chunk {
            let targets = prediction.targets.iter().map(|target| target.token).collect();
            rows.push(RowToScore { allowed: prediction.allowed, targets });
        }
        self.decoder.score(hidden, &rows, self.temperature)
    }
}
