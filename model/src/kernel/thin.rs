//! Matrix products in which one size is an adapter's rank.
//!
//! MKL packs both matrices before it multiplies them. For such thin ones, packing costs as much as the product.

use tch::{Device, Kind, Tensor};

use super::Rows;
use crate::shim::parallel_for;

/// The height of a tile of the output. A tile's sums stay in registers.
const TILE_ROWS: usize = 6;
const TILE_COLUMNS: usize = 16;
const ROWS_PER_TASK: usize = 16 * TILE_ROWS;
/// When the left matrix is transposed, each step reads from a distant address. The processor can prefetch only so many
/// such streams at once, so the steps are taken in blocks of this size.
const STREAMS: usize = 16;

/// A matrix with any strides, counted in values.
struct Strided {
    start: *const f32,
    row_stride: usize,
    column_stride: usize,
}

// SAFETY: the matrix is only read.
unsafe impl Sync for Strided {}

/// Adds `left · right` to `sum`, whose rows must be contiguous. Nothing is recorded for a gradient.
pub(super) fn add_product(sum: &Tensor, left: &Tensor, right: &Tensor) {
    let output = Rows::of(sum);
    let right_rows = Rows::of(right);
    assert!(left.device() == Device::Cpu && left.kind() == Kind::Float && output.start == sum.data_ptr().cast());
    assert!(left.size() == [output.count as i64, right_rows.count as i64] && output.width == right_rows.width);
    if !output.width.is_multiple_of(TILE_COLUMNS) {
        // The kernel needs whole tiles, so libtorch does this one.
        let _ = sum.detach().addmm_(&left.detach(), &right.detach());
        return;
    }
    let strides = left.stride();
    let left =
        Strided { start: left.data_ptr().cast(), row_stride: strides[0] as usize, column_stride: strides[1] as usize };
    parallel_for(output.count.div_ceil(ROWS_PER_TASK), |task| {
        // SAFETY: the shapes and the CPU have been checked, and each task has its own rows.
        unsafe { add_rows(&output, task * ROWS_PER_TASK, &left, &right_rows) }
    });
}

/// Adds the product to one task's rows of the output. Each step is one column of `left` times one row of `right`.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
#[allow(clippy::needless_range_loop)]
unsafe fn add_rows(output: &Rows, first_row: usize, left: &Strided, right: &Rows) {
    let end_row = output.count.min(first_row + ROWS_PER_TASK);
    let Strided { row_stride, column_stride, .. } = *left;
    let depth_block = if column_stride == 1 { right.count.max(1) } else { STREAMS };
    for first_step in (0..right.count).step_by(depth_block) {
        let steps = first_step..right.count.min(first_step + depth_block);
        for top_row in (first_row..end_row).step_by(TILE_ROWS) {
            // A tile that hangs over the end repeats the last row, and writes the same sums there again.
            let rows: [usize; TILE_ROWS] = std::array::from_fn(|row| (top_row + row).min(end_row - 1));
            for column in (0..output.width).step_by(TILE_COLUMNS) {
                let mut sums = [[0.0; TILE_COLUMNS]; TILE_ROWS];
                let mut left_column = [0.0; TILE_ROWS];
                // SAFETY: the rows, the steps and the columns are all within the shapes that the caller checked.
                unsafe {
                    for row in 0..TILE_ROWS {
                        sums[row] = *output.at(rows[row]).add(column).cast();
                    }
                    for step in steps.clone() {
                        for row in 0..TILE_ROWS {
                            left_column[row] = *left.start.add(rows[row] * row_stride + step * column_stride);
                        }
                        add_outer_product(&mut sums, left_column, &*right.at(step).add(column).cast());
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
fn add_outer_product(
    sums: &mut [[f32; TILE_COLUMNS]; TILE_ROWS],
    left_column: [f32; TILE_ROWS],
    right_row: &[f32; TILE_COLUMNS],
) {
    for row in 0..TILE_ROWS {
        for column in 0..TILE_COLUMNS {
            sums[row][column] = left_column[row].mul_add(right_row[column], sums[row][column]);
        }
    }
}
