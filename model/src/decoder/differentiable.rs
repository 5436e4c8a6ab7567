//! The norm and the gate for passes that may need gradients.
//!
//! With `model.runner = "fused"`, each is a named operation going forward and another going back. With `"plain"`, each
//! is libtorch's own operators, which autograd differentiates.
//!
//! Both return an [`Input`], whose `values` are the result. The rest of it matters only to the CPU kernel's LoRA.

use tch::{Kind, Tensor};

use crate::kernel::Input;
use crate::ops::{Activation, Gate, GateBackward, Norm, NormBackward, NormWeightBackward, NormWeights};
use crate::placement::Placement;
use crate::shim::record;

/// RMS norm of `[tokens, width]`.
pub(super) fn norm(hidden: &Tensor, weights: &NormWeights, placement: Placement) -> Input {
    if !placement.is_fused() {
        return Input::kept(weights.apply(hidden));
    }
    let weights = weights.share();
    Input::remade(&hidden.contiguous(), move |hidden| {
        let normed = placement.empty(&hidden.size());
        placement.run(&Norm { hidden, weights: &weights, normed: &normed });
        record([hidden, &weights.weight], normed, || {
            let hidden = hidden.detach();
            let weights = weights.share();
            move |upstream| norm_backward(&hidden, &weights, &upstream.contiguous(), placement)
        })
    })
}

/// The gradients of the norm's input and of its weight.
fn norm_backward(hidden: &Tensor, weights: &NormWeights, upstream: &Tensor, placement: Placement) -> [Tensor; 2] {
    let tokens = hidden.size()[0];
    let width = hidden.size()[1];
    let hidden_gradient = placement.empty(&[tokens, width]);
    let inverse_rms = &placement.empty_floats(&[tokens]);
    placement.run(&NormBackward { hidden, weights, upstream, hidden_gradient: &hidden_gradient, inverse_rms });
    if !weights.weight.requires_grad() {
        return [hidden_gradient, Tensor::new()];
    }
    let partial_sums = &placement.empty_floats(&[NormWeightBackward::group_count(tokens), width]);
    placement.run(&NormWeightBackward { hidden, upstream, inverse_rms, partial_sums });
    [hidden_gradient, partial_sums.sum_dim_intlist(0, false, Kind::Float).to_kind(placement.kind)]
}

/// `activation(gate) * up`, from `[tokens, 2 * width]`.
pub(super) fn gate(gate_up: &Tensor, activation: Activation, placement: Placement) -> Input {
    if !placement.is_fused() {
        return Input::kept(activation.gate(gate_up));
    }
    Input::remade(&gate_up.contiguous(), move |gate_up| {
        let gated = placement.empty(&[gate_up.size()[0], gate_up.size()[1] / 2]);
        placement.run(&Gate { gate_up, activation, gated: &gated });
        record([gate_up], gated, || {
            let gate_up = gate_up.detach();
            move |upstream| {
                let gradient = placement.empty(&gate_up.size());
                let upstream = &upstream.contiguous();
                placement.run(&GateBackward { gate_up: &gate_up, activation, upstream, gradient: &gradient });
                [gradient]
            }
        })
    })
}
