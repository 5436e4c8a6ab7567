//! Products with frozen weights, which are packed once into the layout that the vector kernels read.

use std::sync::{Arc, OnceLock};

use tch::{Kind, Tensor};

use super::low_rank::{Block, add_block_diagonal_product, thin_product};
use super::thin::add_product;
use super::{Input, LANES, PANEL, Rows, available, vector};
use crate::shim::{parallel_for, record};

/// Small enough for a task's weights to stay in the second-level cache while it goes over the rows.
const PANELS_PER_TASK: usize = 6;
/// So that the rows of a long batch are still in a cache when the next columns need them.
const ROWS_PER_TASK: usize = 240;
/// Temporaries as large as a matrix would leave holes in the heap, between the panels, that nothing fills again.
const ROWS_PER_PACK: usize = 16 * PANEL;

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
        let outputs = outputs as usize;
        let inputs = inputs as usize;
        if !available() || [outputs, inputs].iter().any(|&size| size == 0 || !size.is_multiple_of(PANEL)) {
            return None;
        }
        let mut panels = vec![0; outputs * inputs];
        let row_blocks = weight.split(ROWS_PER_PACK as i64, 0);
        for (rows, packed) in row_blocks.iter().zip(panels.chunks_mut(ROWS_PER_PACK * inputs)) {
            let rounded = rows.to_kind(Kind::BFloat16);
            if rows.kind() != Kind::BFloat16 && !rounded.to_kind(rows.kind()).equal(rows) {
                return None;
            }
            // Columns j and j + 8 share a 32-bit lane, so that a shift and a mask widen them to f32.
            let halves = rounded.view_dtype(Kind::Int16).view([-1, 2, LANES as i64, inputs as i64]);
            halves.permute([0, 3, 2, 1]).contiguous().copy_data(packed, packed.len());
        }
        Some(Self { panels, inputs, outputs, transpose: OnceLock::new() })
    }

    /// A copy of the weights as an `[outputs, inputs]` matrix in bf16.
    pub fn unpacked(&self) -> Tensor {
        let outputs = self.outputs as i64;
        let inputs = self.inputs as i64;
        let interleaved = Tensor::from_slice(&self.panels).view([-1, inputs, LANES as i64, 2]);
        interleaved.permute([0, 3, 2, 1]).reshape([outputs, inputs]).view_dtype(Kind::BFloat16)
    }

    /// `input · weightᵀ` for `[rows, inputs]`, accumulated in f32. It is differentiable in the input.
    pub fn multiply(&self, input: &Tensor) -> Tensor {
        let rows = Rows::of(&input.contiguous());
        assert_eq!(rows.width, self.inputs);
        let output = Rows::empty(&[rows.count as i64, self.outputs as i64]);
        let strips: Vec<&[i16]> = self.panels.chunks(PANELS_PER_TASK * PANEL * self.inputs).collect();
        parallel_for(rows.count.div_ceil(ROWS_PER_TASK) * strips.len(), |task| {
            let first_row = task / strips.len() * ROWS_PER_TASK;
            let row_count = ROWS_PER_TASK.min(rows.count - first_row);
            let strip = task % strips.len();
            // SAFETY: `Rows` checked the CPU, and the input is contiguous. The output has a row for each of its rows,
            // and these columns of these rows are this task's.
            unsafe {
                let input = std::slice::from_raw_parts(rows.at(first_row), row_count * self.inputs);
                let corner = output.at(first_row).add(strip * PANELS_PER_TASK * PANEL);
                vector::multiply_panels(input, self.inputs, strips[strip], corner, self.outputs)
            }
        });
        record([input], output.tensor, || {
            let transpose = self.transpose();
            move |upstream| [transpose.multiply(upstream)]
        })
    }

    /// `input · weightᵀ + input · down · up`, differentiable in the input and in the adapter.
    ///
    /// `up` is block-diagonal, with blocks of these widths and of equal height.
    pub fn multiply_adapted(&self, input: Input, down: &Tensor, up: &Tensor, widths: &[i64]) -> Tensor {
        let Input { values: input, recall } = input;
        let frozen_down = down.detach();
        let frozen_up = up.detach();
        let output = self.multiply(&input.detach());
        let low = thin_product(&input.detach(), &frozen_down);
        add_block_diagonal_product(&output, &low, &frozen_up, widths);

        record([&input, down, up], output, || {
            let transpose = self.transpose();
            let blocks = Block::along_diagonal(&frozen_up, widths);
            move |upstream| {
                let low_gradient = low.zeros_like();
                // This one is made transposed, so that the long matrices are always on the left of a product.
                let up_gradient = Tensor::zeros(frozen_up.tr().size(), tch::kind::FLOAT_CPU).tr();
                for block in &blocks {
                    let own_upstream = block.columns_of(upstream);
                    add_product(&block.ranks_of(&low_gradient), &own_upstream, &block.within(&frozen_up).tr());
                    add_product(&block.within(&up_gradient).tr(), &own_upstream.tr(), &block.ranks_of(&low));
                }
                let input_gradient = transpose.multiply(upstream);
                add_product(&input_gradient, &low_gradient, &frozen_down.tr());
                let down_gradient = thin_product(&recall().tr(), &low_gradient);
                [input_gradient, down_gradient, up_gradient]
            }
        })
    }

    /// The weights for going back. They are packed on first use, and then kept.
    pub fn transpose(&self) -> Arc<Self> {
        self.transpose.get_or_init(|| self.transposed().into()).clone()
    }

    /// Goes from panels to panels, one square tile at a time.
    fn transposed(&self) -> Self {
        const TILE: usize = PANEL * PANEL;
        // Where a panel keeps a column, since columns j and j + 8 share a lane.
        let place_of = |column: usize| column % LANES * 2 + column / LANES;
        let tiles_across = self.inputs / PANEL;
        let tiles_down = self.outputs / PANEL;
        let mut panels = vec![0; self.panels.len()];
        for (index, tile) in panels.chunks_exact_mut(TILE).enumerate() {
            let source_index = index % tiles_down * tiles_across + index / tiles_down;
            let source = &self.panels[source_index * TILE..][..TILE];
            for row in 0..PANEL {
                for column in 0..PANEL {
                    tile[row * PANEL + place_of(column)] = source[column * PANEL + place_of(row)];
                }
            }
        }
        Self { panels, inputs: self.outputs, outputs: self.inputs, transpose: OnceLock::new() }
    }
}
