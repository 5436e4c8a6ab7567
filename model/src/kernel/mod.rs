//! Vector kernels for CPUs in f32, where libtorch is slow. libtorch remains the fallback and the test oracle.
//!
//! Each is differentiable in its activations and in any adapter, and treats the model's own weights as frozen.
#![allow(unsafe_code)]
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod input;
mod lanes;
mod pointwise;
mod product;
mod simd;
mod thin;
mod tiles;

use tch::{Device, Kind, Tensor};

#[cfg(target_arch = "x86_64")]
use self::avx2 as vector;
pub(crate) use self::input::Input;
pub(crate) use self::pointwise::{gated_silu, rms_norm, rotate};
pub(crate) use self::product::PackedWeights;
pub(crate) use self::tiles::Tiles;

/// Output columns per panel of packed weights.
const PANEL: usize = 16;
/// f32 values per vector.
pub(crate) const LANES: usize = 8;

pub(crate) fn available() -> bool {
    vector::detected()
}

#[cfg(not(target_arch = "x86_64"))]
mod vector {
    pub fn detected() -> bool {
        false
    }

    pub fn prefetch(_: *const f32) {}

    pub unsafe fn multiply_panels(_: &[f32], _: usize, _: &[i16], _: *mut f32, _: usize) {}
}

/// An f32 tensor on the host as rows, one for each index of its first axis. They need not be adjacent.
struct Rows {
    /// Keeps the values alive.
    tensor: Tensor,
    start: *mut f32,
    count: usize,
    width: usize,
    stride: usize,
}

// SAFETY: tasks use only the pointer and the sizes, and each writes its own part of an output.
unsafe impl Sync for Rows {}

impl Rows {
    fn of(tensor: &Tensor) -> Self {
        assert!(available() && tensor.device() == Device::Cpu && tensor.kind() == Kind::Float);
        let (size, strides) = (tensor.size(), tensor.stride());
        let is_dense =
            (1..size.len()).all(|axis| size[axis] == 1 || strides[axis] == size[axis + 1..].iter().product::<i64>());
        let tensor = if is_dense { tensor.detach() } else { tensor.detach().contiguous() };
        let (width, stride) = (size[1..].iter().product::<i64>() as usize, tensor.stride()[0] as usize);
        Self { start: tensor.data_ptr().cast(), count: size[0] as usize, width, stride, tensor }
    }

    /// Its values are junk until they are written.
    fn empty(shape: &[i64]) -> Self {
        Self::of(&Tensor::empty(shape, (Kind::Float, Device::Cpu)))
    }

    #[inline(always)]
    fn at(&self, row: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride)
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[f32] {
        assert!(row < self.count);
        // SAFETY: the row is the tensor's. Only the tensor's own thread writes it, and that thread is in the kernel.
        unsafe { std::slice::from_raw_parts(self.at(row), self.width) }
    }

    /// # Safety
    /// Nothing else may use this part of the row meanwhile.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    unsafe fn part_mut(&self, row: usize, start: usize, length: usize) -> &mut [f32] {
        assert!(row < self.count && start + length <= self.width);
        // SAFETY: the part is the tensor's, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.at(row).add(start), length) }
    }
}
