//! Adds to each token the output of its own LoRA adapter, so that one step can serve several adapters.
//!
//! The adapters lie side by side in one pair of matrices. Every token goes through all of their first halves, and a
//! mask then zeroes the results of those that are not its own. So the calls are the same whichever adapters a step
//! uses, as a graph needs them to be.

use std::ffi::CStr;

use tch::Tensor;

use super::launch::Launch;
use super::operation::{Operation, Output};
use crate::{Result, kernel};

/// Every loaded adapter's weights for one linear layer. Each adapter has a slot of `slot_rank` ranks.
pub(crate) struct LoraSlots {
    /// Shape: `[inputs, slots * slot_rank]`.
    pub down: Tensor,
    /// Each slot's rows are block-diagonal, with a block for each of `widths`. Shape: `[slots * slot_rank, outputs]`.
    pub up: Tensor,
    pub slot_rank: i64,
    /// The outputs of each projection that the linear layer fuses.
    pub widths: Vec<i64>,
}

/// Which adapter each token uses.
pub(crate) struct AdapterChoice<'a> {
    /// 1 at the slot of a token's adapter, and 0 elsewhere. Shape: `[tokens, slots, 1]`.
    pub mask: Tensor,
    /// The slots that some token uses. Only the CPU's kernel reads this, to skip the others.
    pub used_slots: &'a [usize],
}

/// `output += input · down · up`, with each token's own adapter.
pub(crate) struct AddLora<'a> {
    pub input: &'a Tensor,
    pub weights: &'a LoraSlots,
    pub choice: &'a AdapterChoice<'a>,
    pub output: &'a Tensor,
}

impl Operation for AddLora<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::add_lora"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::updated("output", self.output)]
    }

    fn run_twin(&self) {
        let low = self.input.mm(&self.weights.down);
        let _ = low.view([low.size()[0], -1, self.weights.slot_rank]).g_mul_(&self.choice.mask);
        let _ = self.output.shallow_clone().addmm_(&low, &self.weights.up);
    }

    fn run_on_cpu(&self) {
        let LoraSlots { down, up, slot_rank, widths } = self.weights;
        for &slot in self.choice.used_slots {
            let first_rank = slot as i64 * slot_rank;
            let mut low = kernel::thin_product(self.input, &down.narrow(1, first_rank, *slot_rank));
            low *= self.choice.mask.select(1, slot as i64);
            kernel::add_block_diagonal_product(self.output, &low, &up.narrow(0, first_rank, *slot_rank), widths);
        }
    }

    /// The twin's products are cuBLAS's, which a kernel of ours would not beat.
    fn launches(&self) -> Result<Vec<Launch>> {
        Ok(Vec::new())
    }
}
