//! Products with frozen weights.

use std::sync::{Arc, OnceLock};

use tch::{Kind, Tensor};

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
        let (outputs, inputs) = (outputs as usize, inputs as usize);
        if !available() || [outputs, inputs].iter().any(|&size| size == 0 || !size.is_multiple_of(PANEL)) {
            return None;
        }
        let mut panels = vec![0; outputs * inputs];
        for (rows, packed) in
            weight.split(ROWS_PER_PACK as i64, 0).iter().zip(panels.chunks_mut(ROWS_PER_PACK * inputs))
        {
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
        let strips: Vec<&[i16]> = self.panels.chunks(PANELS_PER_TASK * PANEL * self.inputs).collect();
        let multiply = |top: usize, strip: usize, rows: &Rows, output: &Rows| {
            // SAFETY: `Rows` checked the CPU, and the input is contiguous. The output has a row for each of its rows,
            // and these columns of these rows are this task's.
            unsafe {
                let input = std::slice::from_raw_parts(rows.at(top), ROWS_PER_TASK.min(rows.count - top) * rows.width);
                let corner = output.at(top).add(strip * PANELS_PER_TASK * PANEL);
                vector::multiply_panels(input, self.inputs, strips[strip], corner, self.outputs)
            }
        };
        parallel_for(rows.count.div_ceil(ROWS_PER_TASK) * strips.len(), |task| {
            multiply(task / strips.len() * ROWS_PER_TASK, task % strips.len(), &rows, &output)
        });
        record([input], output.tensor, || {
            let transpose = self.transpose();
            move |upstream| [transpose.multiply(upstream)]
        })
    }

    /// Adds `input · down · up`. `up` is block-diagonal, with blocks of these widths and of equal height.
    pub fn multiply_adapted(&self, input: Input, [down, up]: [&Tensor; 2], widths: &[i64]) -> Tensor {
        let Input { values: input, recall } = input;
        let (rank, ends) = (
            down.size()[1] / widths.len() as i64,
            widths.iter().scan(0, |end, width| Some(std::mem::replace(end, *end + width))),
        );
        let blocks: Vec<Block> = ends
            .zip(widths)
            .zip(0..)
            .map(|((start, &width), index)| Block { ranks: [index * rank, rank], columns: [start, width] })
            .collect();
        let [own_input, own_down, own_up] = [&input, down, up].map(Tensor::detach);
        let (output, low) = (self.multiply(&own_input), product(&own_input, &own_down));
        for block in &blocks {
            add_product(&block.of_output(&output), &block.of_low(&low), &block.of_up(&own_up));
        }
        record([&input, down, up], output, || {
            let transpose = self.transpose();
            move |upstream| {
                // The gradient of `up` is made transposed, so that the long matrices are always on the left.
                let (of_low, of_up) = (low.zeros_like(), zeros([own_up.size()[1], own_up.size()[0]]).tr());
                for block in &blocks {
                    add_product(&block.of_low(&of_low), &block.of_output(upstream), &block.of_up(&own_up).tr());
                    add_product(&block.of_up(&of_up).tr(), &block.of_output(upstream).tr(), &block.of_low(&low));
                }
                let of_input = transpose.multiply(upstream);
                add_product(&of_input, &of_low, &own_down.tr());
                [of_input, product(&recall().tr(), &of_low), of_up]
            }
        })
    }

    fn transpose(&self) -> Arc<Self> {
        self.transpose.get_or_init(|| self.transposed().into()).clone()
    }

    /// Goes from panels to panels, one square tile at a time.
    fn transposed(&self) -> Self {
        const TILE: usize = PANEL * PANEL;
        let slot = |column: usize| column % LANES * 2 + column / LANES;
        let (across, down) = (self.inputs / PANEL, self.outputs / PANEL);
        let mut panels = vec![0; self.panels.len()];
        for (index, tile) in panels.chunks_exact_mut(TILE).enumerate() {
            let source = &self.panels[(index % down * across + index / down) * TILE..][..TILE];
            for row in 0..PANEL {
                for column in 0..PANEL {
                    tile[row * PANEL + slot(column)] = source[column * PANEL + slot(row)];
                }
            }
        }
        Self { panels, inputs: self.outputs, outputs: self.inputs, transpose: OnceLock::new() }
    }
}

/// One projection's part of a fused adapter. Each range is a start and a length.
struct Block {
    ranks: [i64; 2],
    columns: [i64; 2],
}

impl Block {
    fn of_low(&self, low: &Tensor) -> Tensor {
        low.narrow(1, self.ranks[0], self.ranks[1])
    }

    fn of_output(&self, output: &Tensor) -> Tensor {
        output.narrow(1, self.columns[0], self.columns[1])
    }

    fn of_up(&self, up: &Tensor) -> Tensor {
        self.of_output(&up.narrow(0, self.ranks[0], self.ranks[1]))
    }
}

fn zeros(shape: [i64; 2]) -> Tensor {
    Tensor::zeros(shape, tch::kind::FLOAT_CPU)
}

fn product(left: &Tensor, right: &Tensor) -> Tensor {
    let sum = zeros([left.size()[0], right.size()[1]]);
    add_product(&sum, left, right);
    sum
}
