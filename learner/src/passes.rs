//! A micro-batch's trips through the decoder. Backward goes layer by layer, recomputing what did not fit in memory.

use std::ops::Range;

use forage_model::decoder::{Adapter, LayerLora};
use tch::{Kind, Tensor};

use crate::head::Head;
use crate::pack::MicroBatch;

/// The log-probability of each of the batch's targets under frozen weights.
pub fn logprobs(head: &Head, lora: Option<&[LayerLora]>, batch: &MicroBatch) -> Tensor {
    let hidden = head.decoder.forward(&batch.tokens, lora, &head.decoder.pass(&batch.segments));
    head.logprobs(&hidden, &batch.predictions)
}

/// Adds the gradient of `loss` to the adapter's. The top layers keep their activations, up to `activation_bytes`.
pub fn backward(
    head: &Head,
    adapter: &Adapter,
    batch: &MicroBatch,
    activation_bytes: usize,
    loss: impl FnMut(&Tensor, Range<usize>) -> Tensor,
) {
    let decoder = head.decoder;
    let pass = decoder.pass(&batch.segments);
    let run = |index: usize, input: &Tensor| decoder.layer(index, input, Some(&adapter.layer(index)), &pass);
    let layer_bytes =
        batch.tokens.len() * decoder.config.activations_per_token() * decoder.placement.kind.elt_size_in_bytes();
    let first_kept = decoder.config.layers.saturating_sub(activation_bytes / layer_bytes);

    let mut hidden = decoder.embed(&batch.tokens);
    let mut layers: Vec<(Tensor, Option<Tensor>)> = Vec::new();
    for index in 0..decoder.config.layers {
        let input = hidden.detach().set_requires_grad(true);
        let kept = index >= first_kept;
        hidden = if kept { run(index, &input) } else { tch::no_grad(|| run(index, &hidden)) };
        layers.push((input, kept.then(|| hidden.shallow_clone())));
    }

    let mut upstream = head.backward(&hidden, &batch.predictions, loss);
    while let Some((input, output)) = layers.pop() {
        let output = output.unwrap_or_else(|| run(layers.len(), &input));
        (output * upstream).sum(Kind::Float).backward();
        upstream = input.grad();
    }
}
