//! Chooses the vector instructions that this CPU has. The kernels exist only for x86-64.

pub(crate) use self::cpu::available;
pub(super) use self::cpu::{multiply_panels, prefetch};

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    use crate::kernel::{PANEL, avx2, avx512};

    /// Whether this CPU can run the kernels.
    pub fn available() -> bool {
        avx2::detected()
    }

    /// Asks the processor to bring this address into the cache.
    #[inline(always)]
    pub fn prefetch(address: *const f32) {
        // SAFETY: every x86-64 has this instruction, and it cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    /// Multiplies rows of `depth` inputs by consecutive panels, with the widest vectors that the CPU has.
    ///
    /// # Safety
    /// The kernels must be [`available`]. For each input row, `output` must have 16 writable values per panel, with
    /// rows `stride` apart.
    pub unsafe fn multiply_panels(input: &[f32], depth: usize, panels: &[i16], output: *mut f32, stride: usize) {
        // AVX-512 takes several panels at a time. AVX2 takes those that are left over.
        let left_over =
            if avx512::detected() { panels.len() % (avx512::TILE_PANELS * PANEL * depth) } else { panels.len() };
        let (wide, narrow) = panels.split_at(panels.len() - left_over);
        // SAFETY: `wide` is empty unless the CPU has AVX-512, and each call writes the columns of its own panels.
        unsafe {
            if !wide.is_empty() {
                avx512::multiply_panels(input, depth, wide, output, stride);
            }
            avx2::multiply_panels(input, depth, narrow, output.add(wide.len() / depth), stride);
        }
    }
}

/// Lets the crate build for other CPUs, where no kernel is ever called.
#[cfg(not(target_arch = "x86_64"))]
mod cpu {
    pub fn available() -> bool {
        false
    }

    pub fn prefetch(_: *const f32) {}

    pub unsafe fn multiply_panels(_: &[f32], _: usize, _: &[i16], _: *mut f32, _: usize) {}
}
