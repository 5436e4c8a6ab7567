//! A linear layer. LoRA runs beside it and is never merged in, so a frozen base never changes.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::lora::LowRank;
use crate::kernel::{Input, PackedWeights};
use crate::placement::{Placement, emulates_bf16};

const FEW_ROWS: RangeInclusive<i64> = 2..=64;

pub(super) struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
}

enum Weight {
    /// `[outputs, inputs]`
    Plain(Tensor),
    Packed(Arc<PackedWeights>),
}

impl Linear {
    pub fn new(weight: &Tensor, bias: Option<Tensor>, placement: Placement) -> Self {
        let weight = match placement.uses_kernel().then(|| PackedWeights::new(weight)).flatten() {
            Some(packed) => Weight::Packed(packed.into()),
            None => Weight::Plain(placement.put(weight)),
        };
        Self { weight, bias: bias.map(|bias| placement.put(&bias)) }
    }

    pub fn share(&self) -> Self {
        let weight = match &self.weight {
            Weight::Plain(weight) => Weight::Plain(weight.shallow_clone()),
            Weight::Packed(packed) => Weight::Packed(packed.clone()),
        };
        Self { weight, bias: self.bias.as_ref().map(Tensor::shallow_clone) }
    }

    /// The weight and any bias. A packed weight is copied.
    pub fn leaves(&self) -> impl Iterator<Item = Tensor> {
        let weight = match &self.weight {
            Weight::Plain(weight) => weight.shallow_clone(),
            Weight::Packed(packed) => packed.unpacked().to_kind(Kind::Float),
        };
        [weight].into_iter().chain(self.bias.as_ref().map(Tensor::shallow_clone))
    }

    pub fn forward(&self, input: Input, lora: Option<&LowRank>) -> Tensor {
        let mut output = match (&self.weight, lora) {
            (Weight::Packed(packed), None) => packed.multiply(&input.values),
            (Weight::Packed(packed), Some(LowRank { down, up, widths })) => {
                packed.multiply_adapted(input, [down, up], widths)
            }
            (Weight::Plain(weight), None) => multiply(&input.values, weight),
            (Weight::Plain(weight), Some(LowRank { down, up, .. })) => {
                multiply(&input.values, weight).addmm_(&input.values.mm(down), up)
            }
        };
        if let Some(bias) = &self.bias {
            output += bias;
        }
        output
    }
}

/// `input · weightᵀ`, in the form in which libtorch is fastest.
fn multiply(input: &Tensor, weight: &Tensor) -> Tensor {
    let rows = input.size()[0];
    if rows > 2 && emulates_bf16(input) {
        return multiply(&input.to_kind(Kind::Float), &weight.to_kind(Kind::Float)).to_kind(input.kind());
    }
    // MKL repacks its right-hand matrix on each call, so with few rows that should be the small one.
    if input.device() == Device::Cpu && FEW_ROWS.contains(&rows) {
        weight.mm(&input.tr()).tr().contiguous()
    } else {
        input.mm(&weight.tr())
    }
}
