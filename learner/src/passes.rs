//! A micro-batch's trip through the decoder and back. Backward goes layer by layer, recomputing what did not fit.

use forage_model::decoder::Pass;
use forage_model::shim::backward;
use tch::Tensor;

use crate::body::Body;
use crate::pack::MicroBatch;

pub struct Tape<'a> {
    body: &'a Body,
    pass: Pass<'static>,
    embedded: Tensor,
    /// Each layer's input, and its output if its activations were kept.
    layers: Vec<(Tensor, Option<Tensor>)>,
    /// The last layer's.
    pub output: Tensor,
}

impl<'a> Tape<'a> {
    /// The top layers keep their activations, up to `activation_bytes`.
    pub fn forward(body: &'a Body, batch: &MicroBatch, activation_bytes: usize) -> Self {
        let (decoder, config) = (&body.decoder, &body.decoder.config);
        let layer_bytes = batch.tokens.len()
            * config.activations_per_token(decoder.placement.uses_kernel() && decoder.placement.is_fused())
            * decoder.placement.kind.elt_size_in_bytes();
        let first_kept = config.layers.saturating_sub(activation_bytes / layer_bytes);

        let (pass, embedded) = (body.pass(batch), decoder.embed(&batch.tokens));
        let (mut hidden, mut layers) = (embedded.detach(), Vec::new());
        for index in 0..config.layers {
            let (input, kept) = (hidden.detach().set_requires_grad(true), index >= first_kept);
            hidden = if kept {
                body.layer(index, &input, &pass)
            } else {
                tch::no_grad(|| body.layer(index, &hidden, &pass))
            };
            layers.push((input, kept.then(|| hidden.shallow_clone())));
        }
        Self { body, pass, embedded, layers, output: hidden.detach() }
    }

    /// From the loss's gradient at the output. `layer_done` is called as each layer's weights get theirs, top first.
    pub fn backward(mut self, mut upstream: Tensor, mut layer_done: impl FnMut()) {
        while let Some((input, output)) = self.layers.pop() {
            backward(&output.unwrap_or_else(|| self.body.layer(self.layers.len(), &input, &self.pass)), &upstream);
            upstream = input.grad();
            layer_done();
        }
        if self.embedded.requires_grad() {
            backward(&self.embedded, &upstream);
        }
    }
}
