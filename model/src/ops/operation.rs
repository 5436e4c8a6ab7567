//! What every named operation provides.

use std::ffi::CStr;

use tch::{Kind, Tensor};

use super::launch::Launch;
use crate::Result;

/// One call of a named operation. However it is run, it writes the same tensors, and records no gradient.
pub trait Operation {
    fn name(&self) -> &'static CStr;

    /// Every tensor that it writes.
    fn outputs(&self) -> Vec<Output<'_>>;

    /// Runs it with libtorch alone. The kernels are held to this.
    fn run_twin(&self);

    /// Runs it on a CPU in f32, with Forage's vector kernel if it has one.
    fn run_on_cpu(&self) {
        self.run_twin();
    }

    /// The kernel launches that run it on a GPU in bf16, in order. With none, the twin runs there too.
    fn launches(&self) -> Result<Vec<Launch>>;
}

/// A tensor that an operation writes.
pub struct Output<'a> {
    pub name: &'static str,
    pub tensor: &'a Tensor,
    /// Whether its values from before the operation matter. If not, every value must be written.
    pub is_also_input: bool,
    /// How far a kernel's row may be from the twin's, relative to the row's length.
    pub tolerance: f64,
    /// A shorter row counts as this long. It is for values whose rounding does not shrink as they near 0.
    pub least_length: f64,
}

impl<'a> Output<'a> {
    pub(super) fn written(name: &'static str, tensor: &'a Tensor) -> Self {
        let tolerance = match tensor.kind() {
            // A few roundings to 8 significant bits.
            Kind::BFloat16 => 0.03,
            // A GPU's exponentials and quotients are approximate.
            Kind::Float => 1e-3,
            _ => 0.0,
        };
        Self { name, tensor, is_also_input: false, tolerance, least_length: 1e-30 }
    }

    pub(super) fn updated(name: &'static str, tensor: &'a Tensor) -> Self {
        Self { is_also_input: true, ..Self::written(name, tensor) }
    }

    /// Fills it with values that no operation gives, so that whatever a kernel fails to write shows.
    pub fn poison(&self) {
        if !self.is_also_input {
            let poison = if self.tensor.is_floating_point() { f64::NAN } else { -1.0 };
            let _ = self.tensor.detach().fill_(poison);
        }
    }
}

/// Copies `values` into an operation's output, in the output's precision.
pub(super) fn write(output: &Tensor, values: &Tensor) {
    output.shallow_clone().copy_(values);
}
