//! Products with frozen weights.

use std::sync::{Arc, OnceLock};

use tch::{Kind, Tensor};

use super::{LANES, PANEL, Rows, available, vector};
use crate::shim::{parallel_for, record};

/// Small enough for a task's weights to stay in the second-level cache while it goes over the rows.
const PANELS_PER_TASK: usize = 6;

/// A weight matrix as bf16 panels, `[outputs / 16][inputs][16]`, which halves the memory that a decode step reads.
pub(crate) struct PackedWeights {
    panels: Vec<i16>,
    inputs: usize,
    outputs: usize,
    /// Made by the first pass that needs a gradient.
    transpose: OnceLock<Arc<Self>>,
}

impl PackedWeights {
    /// Packs `[outputs, inputs]` weights, unless that would round them or they do not fill whole panels.
    pub fn new(weight: &Tensor) -> Option<Self> {
        let (outputs, inputs) = weight.size2().ok()?;
        let rounded = weight.to_kind(Kind::BFloat16);
        let exact = weight.kind() == Kind::BFloat16 || rounded.to_kind(weight.kind()).equal(weight);
        let whole_panels = [outputs, inputs].iter().all(|&size| (size as usize).is_multiple_of(PANEL));
        (available() && exact && whole_panels).then(|| Self::pack(&rounded.view_dtype(Kind::Int16)))
    }

    fn pack(bits: &Tensor) -> Self {
        let [outputs, inputs] = [0, 1].map(|axis| bits.size()[axis]);
        // Columns j and j + 8 share a 32-bit lane, so that a shift and a mask widen them to f32.
        let interleaved = bits.view([-1, 2, LANES as i64, inputs]).permute([0, 3, 2, 1]).contiguous();
        let mut panels = vec![0; interleaved.numel()];
        interleaved.copy_data(&mut panels, interleaved.numel());
        Self { panels, inputs: inputs as usize, outputs: outputs as usize, transpose: OnceLock::new() }
    }

    fn transposed(&self) -> Self {
        Self::pack(&self.unpacked().view_dtype(Kind::Int16).tr().contiguous())
    }

    pub fn unpacked(&self) -> Tensor {
        let [outputs, inputs] = self.shape();
        let interleaved = Tensor::from_slice(&self.panels).view([-1, inputs, LANES as i64, 2]);
        interleaved.permute([0, 3, 2, 1]).reshape([outputs, inputs]).view_dtype(Kind::BFloat16)
    }

    /// `[outputs, inputs]`
    fn shape(&self) -> [i64; 2] {
        [self.outputs as i64, self.inputs as i64]
    }

    /// `input · weightᵀ` for `[rows, inputs]`, accumulated in f32.
    pub fn multiply(&self, input: &Tensor) -> Tensor {
        let rows = Rows::of(&input.contiguous());
        assert_eq!(rows.width, self.inputs);
        let output = Rows::empty(&[rows.count as i64, self.outputs as i64]);
        let tasks: Vec<&[i16]> = self.panels.chunks(PANELS_PER_TASK * PANEL * self.inputs).collect();
        let multiply = |task: usize, rows: &Rows, output: &Rows| {
            // SAFETY: `Rows` checked the CPU, and the input is contiguous. The output has a row for each of its rows,
            // and these columns are this task's.
            unsafe {
                let (input, first_column) =
                    (std::slice::from_raw_parts(rows.at(0), rows.count * rows.width), task * PANELS_PER_TASK * PANEL);
                vector::multiply_panels(input, self.inputs, tasks[task], output.at(0).add(first_column), self.outputs)
            }
        };
        parallel_for(if rows.count == 0 { 0 } else { tasks.len() }, |task| multiply(task, &rows, &output));
        record([input], output.tensor, || {
            let transpose = self.transpose.get_or_init(|| self.transposed().into()).clone();
            move |upstream| [transpose.multiply(upstream)]
        })
    }
}
