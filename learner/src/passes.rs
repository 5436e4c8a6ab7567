//! A micro-batch's trips through the decoder. Backward goes layer by layer, recomputing what did not fit in memory.

use forage_model::decoder::{Adapter, Decoder, LayerLora};
use tch::{Kind, Tensor};

use crate::head::Head;
use crate::pack::MicroBatch;

/// The log-probability of each of the batch's targets under frozen weights.
pub fn logprobs(head: &Head, lora: Option<&[LayerLora]>, batch: &MicroBatch) -> Tensor {
    head.logprobs(&forward(head.decoder, lora, batch), &batch.predictions)
}

/// The last layer's output, with no gradient.
pub fn forward(decoder: &Decoder, lora: Option<&[LayerLora]>, batch: &MicroBatch) -> Tensor {
    decoder.forward(&batch.tokens, lora, &decoder.pass(&batch.segments))
}

/// Adds to the adapter's gradient. `head` turns the last layer's output into the loss's gradient there.
/// The top layers keep their activations, up to `activation_bytes`.
pub fn backward(
    decoder: &Decoder,
    adapter: &Adapter,
    batch: &MicroBatch,
    activation_bytes: usize,
    head: impl FnOnce(&Tensor) -> Tensor,
) {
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

    let mut upstream = head(&hidden);
    while let Some((input, output)) = layers.pop() {
        let output = output.unwrap_or_else(|| run(layers.len(), &input));
        (output * upstream).sum(Kind::Float).backward();
        upstream = input.grad();
    }
}
