//! A frozen linear layer. LoRA runs beside it and is never merged in, so the base weights never change.

use std::sync::Arc;

use tch::Tensor;

use super::lora::LowRank;
use crate::kernel::PackedWeights;
use crate::placement::Placement;

pub(super) struct Linear {
    /// `[outputs, inputs]`
    pub weight: Tensor,
    bias: Option<Tensor>,
    packed: Option<Arc<PackedWeights>>,
}

impl Linear {
    pub fn new(weight: &Tensor, bias: Option<Tensor>, placement: Placement) -> Self {
        let packed = placement.uses_kernel().then(|| PackedWeights::new(weight)).flatten();
        Self {
            weight: placement.put(weight),
            bias: bias.map(|bias| placement.put(&bias)),
            packed: packed.map(Arc::new),
        }
    }

    pub fn share(&self) -> Self {
        let bias = self.bias.as_ref().map(Tensor::shallow_clone);
        Self { weight: self.weight.shallow_clone(), bias, packed: self.packed.clone() }
    }

    pub fn forward(&self, input: &Tensor, lora: Option<&LowRank>) -> Tensor {
        let mut output = match &self.packed {
            Some(packed) if !input.requires_grad() => packed.multiply(input),
            _ => input.mm(&self.weight.tr()),
        };
        if let Some(bias) = &self.bias {
            output += bias;
        }
        match lora {
            Some(LowRank { down, up }) => output.addmm_(&input.mm(down), up),
            None => output,
        }
    }
}
