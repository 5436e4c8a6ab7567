//! What a product is given. An adapter's gradient needs it again, and some are cheaper to remake than to keep.

use tch::Tensor;

pub(crate) struct Input {
    pub values: Tensor,
    /// Gives the same values, with no gradient.
    pub(super) recall: Box<dyn Fn() -> Tensor>,
}

impl Input {
    pub fn kept(values: Tensor) -> Self {
        let own = values.shallow_clone();
        Self { values, recall: Box::new(move || own.detach()) }
    }

    /// For a pointwise operation that keeps its `source` anyway.
    pub fn remade(source: &Tensor, make: impl Fn(&Tensor) -> Tensor + 'static) -> Self {
        let own = source.shallow_clone();
        Self { values: make(source), recall: Box::new(move || make(&own.detach())) }
    }
}
