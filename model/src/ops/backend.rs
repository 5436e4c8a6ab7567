//! What runs operations in place of their twins: a GPU, or a stand-in that checks or records what a GPU would be asked.

use std::fmt::Debug;

use super::operation::Operation;
use crate::Result;

pub trait Backend: Debug + Send + Sync {
    fn run(&self, operation: &dyn Operation) -> Result<()>;

    /// An empty set of graphs, for one decoder's decode steps.
    fn new_graphs(&self) -> Box<dyn Graphs>;
}

/// CUDA graphs, one for each padded batch size.
pub trait Graphs: Send {
    /// Does what `work` does. The first call for a batch size captures its launches, and later calls replay them.
    ///
    /// A replay does not call `work`. So for one batch size, `work` must always make the same calls, with the same
    /// numbers, on tensors that it either creates itself or finds at the same addresses.
    fn run(&mut self, batch_size: usize, work: &mut dyn FnMut()) -> Result<()>;
}
