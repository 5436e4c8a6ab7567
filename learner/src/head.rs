//! The LM head, run on trained positions only and a chunk at a time, so that logits never fill memory.

use std::ops::Range;

use forage_model::decoder::Decoder;
use tch::{Kind, Tensor};

use crate::pack::Prediction;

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
        let chunks = predictions
            .chunks(self.chunk)
            .map(|chunk| self.chunk_logprobs(&hidden.index_select(0, &self.rows(chunk)), chunk));
        Tensor::cat(&chunks.collect::<Vec<_>>(), 0)
    }

    /// The gradient at `hidden` of the sum of `loss(logprobs, targets)` over the chunks.
    pub fn backward(
        &self,
        hidden: &Tensor,
        predictions: &[Prediction],
        mut loss: impl FnMut(&Tensor, Range<usize>) -> Tensor,
    ) -> Tensor {
        let hidden = hidden.detach();
        let mut gradient = hidden.zeros_like();
        let mut done = 0;
        for chunk in predictions.chunks(self.chunk) {
            let rows = self.rows(chunk);
            let input = hidden.index_select(0, &rows).set_requires_grad(true);
            let logprobs = self.chunk_logprobs(&input, chunk);
            loss(&logprobs, done..done + logprobs.numel()).backward();
            done += logprobs.numel();
            gradient = gradient.index_add_(0, &rows, &input.grad());
        }
        gradient
    }

    fn rows(&self, chunk: &[Prediction]) -> Tensor {
        self.decoder.placement.indices(chunk.iter().map(|prediction| prediction.row))
    }

    /// Each token is scored over the same allowed set as it was drawn from.
    fn chunk_logprobs(&self, hidden: &Tensor, chunk: &[Prediction]) -> Tensor {
        let placement = self.decoder.placement;
        let vocabulary = self.decoder.config.vocabulary as usize;
        let cell = |row: usize, token: u32| row * vocabulary + token as usize;
        let mut logits = self.decoder.logits(hidden);
        if self.temperature != 1.0 {
            logits = logits / self.temperature;
        }
        if chunk.iter().any(|prediction| prediction.allowed.is_some()) {
            let closed = chunk.iter().map(|each| if each.allowed.is_some() { f32::NEG_INFINITY } else { 0.0 });
            let open = chunk
                .iter()
                .enumerate()
                .flat_map(|(row, each)| each.allowed.unwrap_or_default().iter().map(move |&token| cell(row, token)));
            let mask = placement.floats(closed).unsqueeze(1).expand_as(&logits).contiguous();
            logits += mask.view(-1).index_fill_(0, &placement.indices(open), 0.0).view_as(&mask);
        }
        let targets = chunk
            .iter()
            .enumerate()
            .flat_map(|(row, each)| each.targets.iter().map(move |target| cell(row, target.token)));
        logits.log_softmax(1, Kind::Float).view(-1).index_select(0, &placement.indices(targets))
    }
}
