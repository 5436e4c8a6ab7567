//! The input of a linear layer, with a way to get its values again.
//!
//! The gradient of a LoRA adapter needs the input. The CPU kernel saves memory by computing some inputs again instead
//! of keeping them. On any other path, autograd keeps `values` as usual.

use tch::Tensor;

pub(crate) struct Input {
    pub values: Tensor,
    /// Gives the same values again, with no gradient.
    pub(super) recall: Box<dyn Fn() -> Tensor>,
}

impl Input {
    /// An input that stays in memory until the backward pass.
    pub fn kept(values: Tensor) -> Self {
        let kept = values.shallow_clone();
        Self { values, recall: Box::new(move || kept.detach()) }
    }

    /// An input that is computed again from `source`, which its own backward pass keeps anyway.
    pub fn remade(source: &Tensor, make: impl Fn(&Tensor) -> Tensor + 'static) -> Self {
        let kept = source.shallow_clone();
        Self { values: make(source), recall: Box::new(move || make(&kept.detach())) }
    }
}
