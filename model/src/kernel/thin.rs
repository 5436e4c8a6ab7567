//! Products in which one size is an adapter's rank. Packing their matrices, as MKL does, costs as much as using them.

use tch::{Device, Kind, Tensor};

use super::Rows;
use crate::shim::parallel_for;

const TILE_ROWS: usize = 6;
const TILE_COLUMNS: usize = 16;
const ROWS_PER_TASK: usize = 16 * TILE_ROWS;
/// How many rows of a transposed matrix are read side by side. The processor can fetch ahead in only so many.
const STREAMS: usize = 16;

/// A matrix with any strides.
struct Strided {
    start: *const f32,
    strides: [usize; 2],
}

// SAFETY: it is only read.
unsafe impl Sync for Strided {}

/// Adds `left · right` to `sum`, whose rows must be dense. Nothing is recorded for a gradient.
pub(super) fn add_product(sum: &Tensor, left: &Tensor, right: &Tensor) {
    let (output, right_rows) = (Rows::of(sum), Rows::of(right));
    assert!(left.device() == Device::Cpu && left.kind() == Kind::Float && output.start == sum.data_ptr().cast());
    assert!(left.size() == [output.count as i64, right_rows.count as i64] && output.width == right_rows.width);
    if !output.width.is_multiple_of(TILE_COLUMNS) {
        return drop(sum.detach().addmm_(&left.detach(), &right.detach()));
    }
    let left = Strided { start: left.data_ptr().cast(), strides: [0, 1].map(|axis| left.stride()[axis] as usize) };
    // SAFETY: the shapes and the CPU have been checked, and each task has its own rows.
    parallel_for(output.count.div_ceil(ROWS_PER_TASK), |task| unsafe {
        add_rows(&output, task * ROWS_PER_TASK, &left, &right_rows)
    });
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
#[allow(clippy::needless_range_loop)]
unsafe fn add_rows(output: &Rows, first_row: usize, left: &Strided, right: &Rows) {
    let (end, [down, across]) = (output.count.min(first_row + ROWS_PER_TASK), left.strides);
    let depth_block = if across == 1 { right.count.max(1) } else { STREAMS };
    for first_step in (0..right.count).step_by(depth_block) {
        let steps = first_step..right.count.min(first_step + depth_block);
        for top in (first_row..end).step_by(TILE_ROWS) {
            // A tile that hangs over the end repeats the last row, and writes the same sums there again.
            let rows: [usize; TILE_ROWS] = std::array::from_fn(|row| (top + row).min(end - 1));
            for column in (0..output.width).step_by(TILE_COLUMNS) {
                let (mut sums, mut scalars) = ([[0.0; TILE_COLUMNS]; TILE_ROWS], [0.0; TILE_ROWS]);
                // SAFETY: the rows, the steps and the columns are all within the shapes that the caller checked.
                unsafe {
                    for row in 0..TILE_ROWS {
                        sums[row] = *output.at(rows[row]).add(column).cast();
                    }
                    for step in steps.clone() {
                        for row in 0..TILE_ROWS {
                            scalars[row] = *left.start.add(rows[row] * down + step * across);
                        }
                        add_products(&mut sums, scalars, &*right.at(step).add(column).cast());
                    }
                    for row in 0..TILE_ROWS {
                        *output.at(rows[row]).add(column).cast() = sums[row];
                    }
                }
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn add_products(sums: &mut [[f32; TILE_COLUMNS]; TILE_ROWS], scalars: [f32; TILE_ROWS], vector: &[f32; TILE_COLUMNS]) {
    for row in 0..TILE_ROWS {
        for column in 0..TILE_COLUMNS {
            sums[row][column] = scalars[row].mul_add(vector[column], sums[row][column]);
        }
    }
}
