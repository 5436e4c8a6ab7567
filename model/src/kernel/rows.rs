//! A view of a tensor's memory that several threads can read and write at once.

use tch::{Device, Kind, Tensor};

use super::available;

/// An f32 tensor on the host, seen as one row for each index of its first axis.
///
/// The values within a row are contiguous, but there may be gaps between rows. Making one checks that the CPU can run
/// the kernels.
pub(super) struct Rows {
    /// Keeps the values alive.
    pub tensor: Tensor,
    /// The first value of the first row.
    pub start: *mut f32,
    /// The number of rows.
    pub count: usize,
    /// The number of values in a row.
    pub width: usize,
    /// The number of values from the start of one row to the start of the next.
    pub stride: usize,
}

// SAFETY: tasks use only the pointer and the sizes, and each task writes its own part of an output.
unsafe impl Sync for Rows {}

impl Rows {
    /// Views the tensor in place if each of its rows is contiguous, and views a copy otherwise.
    pub fn of(tensor: &Tensor) -> Self {
        assert!(available() && tensor.device() == Device::Cpu && tensor.kind() == Kind::Float);
        let shape = tensor.size();
        let strides = tensor.stride();
        let values_after = |axis: usize| shape[axis + 1..].iter().product::<i64>();
        let rows_are_contiguous = (1..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == values_after(axis));
        let tensor = if rows_are_contiguous { tensor.detach() } else { tensor.detach().contiguous() };
        Self {
            start: tensor.data_ptr().cast(),
            count: shape[0] as usize,
            width: values_after(0) as usize,
            stride: tensor.stride()[0] as usize,
            tensor,
        }
    }

    /// Allocates a tensor whose values are junk until they are written.
    pub fn empty(shape: &[i64]) -> Self {
        Self::of(&Tensor::empty(shape, (Kind::Float, Device::Cpu)))
    }

    /// A pointer to the start of a row. The index is not checked.
    #[inline(always)]
    pub fn at(&self, row: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride)
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        assert!(row < self.count);
        // SAFETY: the row lies within the tensor. Only the thread that owns the tensor could write it, and that thread
        // is busy in the kernel.
        unsafe { std::slice::from_raw_parts(self.at(row), self.width) }
    }

    /// The `length` values of a row from `start` on.
    ///
    /// # Safety
    /// Nothing else may use this part of the row while the slice lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part_mut(&self, row: usize, start: usize, length: usize) -> &mut [f32] {
        assert!(row < self.count && start + length <= self.width);
        // SAFETY: the part lies within the tensor, and the caller promises that nothing else uses it.
        unsafe { std::slice::from_raw_parts_mut(self.at(row).add(start), length) }
    }
}
