//! The interface through which a model reads its weights.

use tch::Tensor;

use crate::Result;

/// Somewhere that weights can be read from, one tensor at a time: files, tensors in memory, or a random generator.
pub trait Source {
    /// Whether a tensor is stored under this name.
    fn has(&self, name: &str) -> bool;

    /// Reads a copy of a tensor, in the precision that it was stored in. It is an error if it has another shape.
    fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor>;
}
