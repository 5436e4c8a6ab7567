//! The MLP's gate, `activation(gate) * up`, and its gradient.

use std::ffi::CStr;

use tch::{Kind, Tensor};

use super::launch::{Launch, block_count, rows_and_columns};
use super::operation::{Operation, Output, write};
use crate::{Result, kernel};

const COLUMNS_PER_PROGRAM: i64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Silu,
    /// In its tanh form.
    Gelu,
}

impl Activation {
    /// The gate in libtorch. It is differentiable.
    pub fn gate(self, gate_up: &Tensor) -> Tensor {
        let (gate, up) = halves(gate_up);
        self.apply(&gate) * up
    }

    fn apply(self, gate: &Tensor) -> Tensor {
        match self {
            Self::Silu => gate.silu(),
            Self::Gelu => gate.gelu("tanh"),
        }
    }

    /// Ends the name of a kernel.
    fn name(self) -> &'static str {
        match self {
            Self::Silu => "silu",
            Self::Gelu => "gelu",
        }
    }
}

/// One split has a cheaper backward than two slices.
fn halves(gate_up: &Tensor) -> (Tensor, Tensor) {
    let parts = gate_up.chunk(2, 1);
    (parts[0].shallow_clone(), parts[1].shallow_clone())
}

pub(crate) struct Gate<'a> {
    /// The gate's values, and then those of `up`. Shape: `[tokens, 2 * width]`.
    pub gate_up: &'a Tensor,
    pub activation: Activation,
    /// Shape: `[tokens, width]`.
    pub gated: &'a Tensor,
}

impl Operation for Gate<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::gate"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::written("gated", self.gated)]
    }

    fn run_twin(&self) {
        let (gate, up) = halves(self.gate_up);
        let _ = self.activation.apply(&gate).mul_out(self.gated, &up);
    }

    fn run_on_cpu(&self) {
        match self.activation {
            Activation::Silu => kernel::gated_silu(self.gate_up, self.gated),
            Activation::Gelu => self.run_twin(),
        }
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (tokens, width) = rows_and_columns(self.gated);
        let grid = [tokens, block_count(width, COLUMNS_PER_PROGRAM)];
        let launch = Launch::new(format!("gate_{}", self.activation.name()), &grid)
            .tensor("gate_up", self.gate_up)
            .tensor("gated", self.gated)
            .int("width", width);
        Ok(vec![launch])
    }
}

/// The gradient of [`Gate::gate_up`], from that of [`Gate::gated`].
pub(crate) struct GateBackward<'a> {
    pub gate_up: &'a Tensor,
    pub activation: Activation,
    pub upstream: &'a Tensor,
    pub gradient: &'a Tensor,
}

impl Operation for GateBackward<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::gate_backward"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::written("gradient", self.gradient)]
    }

    fn run_twin(&self) {
        let (gate, up) = halves(&self.gate_up.to_kind(Kind::Float));
        let activation_gradient = self.upstream * up;
        let gate_gradient = match self.activation {
            Activation::Silu => gate.silu_backward(&activation_gradient),
            Activation::Gelu => gate.gelu_backward(&activation_gradient, "tanh"),
        };
        let (gate_half, up_half) = halves(self.gradient);
        write(&gate_half, &gate_gradient);
        write(&up_half, &(self.activation.apply(&gate) * self.upstream));
    }

    fn run_on_cpu(&self) {
        match self.activation {
            Activation::Silu => kernel::gated_silu_backward(self.gate_up, self.upstream, self.gradient),
            Activation::Gelu => self.run_twin(),
        }
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (tokens, width) = rows_and_columns(self.upstream);
        let grid = [tokens, block_count(width, COLUMNS_PER_PROGRAM)];
        let launch = Launch::new(format!("gate_backward_{}", self.activation.name()), &grid)
            .tensor("gate_up", self.gate_up)
            .tensor("upstream", self.upstream)
            .tensor("gradient", self.gradient)
            .int("width", width);
        Ok(vec![launch])
    }
}
