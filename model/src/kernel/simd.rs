//! A trait for vectors of f32, so that attention is written once for both AVX2 and AVX-512.

/// A vector of f32 values. Each operation gives the same bits at every width.
///
/// # Safety
/// The CPU must have the type's instructions, and a pointer must reach [`Self::WIDTH`] values.
pub(super) trait Vector: Copy {
    /// The number of values in the vector.
    const WIDTH: usize;
    /// The vector of [`super::LANES`] values, for what is left over from wider ones.
    type Narrow: Vector;

    /// A vector with `value` in every lane.
    unsafe fn splat(value: f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn max(self, other: Self) -> Self;
    /// `self * factor + term`, rounded once.
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Rounds to the nearest whole number.
    unsafe fn round(self) -> Self;
    /// Multiplies by 2 to a whole power of at most 0. A power below [`LEAST_POWER`] gives 0.
    unsafe fn times_power_of_two(self, power: Self) -> Self;
    /// Keeps the lanes whose bit is 1, and takes the rest from `other`.
    unsafe fn select(self, bits: u64, other: Self) -> Self;
}

/// A weight below 2 to this power would be lost in a sum, and could become a subnormal number, which is slow.
const LEAST_POWER: f32 = -64.0;

/// Work that can be compiled for any kind of vector. A closure cannot be generic in this way.
pub(super) trait Task {
    /// The lanes take up `N` vectors of type `V`. There are enough registers to hold `R` sums for each lane.
    ///
    /// An implementation must be `#[inline(always)]`, so that it is compiled with its caller's target features.
    unsafe fn run<V: Vector, const N: usize, const R: usize>(&self);
}

pub(super) use self::cpu::{run, widest};

/// Lets the crate build for other CPUs, where no kernel is ever called.
#[cfg(not(target_arch = "x86_64"))]
mod cpu {
    pub fn widest() -> usize {
        0
    }

    pub unsafe fn run(_: usize, _: &impl super::Task) {}
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::x86_64::*;

    use super::{LEAST_POWER, Task, Vector};
    use crate::kernel::avx512;

    /// The most lanes that [`run`] takes.
    pub fn widest() -> usize {
        if avx512::detected() { 64 } else { 16 }
    }

    /// Runs the task with the fewest vectors that hold this many lanes: one or two of AVX2's, or four of AVX-512's.
    ///
    /// # Safety
    /// The CPU must have AVX2 and FMA, and the task must be safe to run.
    pub unsafe fn run(lanes: usize, task: &impl Task) {
        #[target_feature(enable = "avx2,fma")]
        unsafe fn with_avx2<const N: usize, const R: usize>(task: &impl Task) {
            // SAFETY: the caller promises that the CPU has AVX2 and that the task is safe to run.
            unsafe { task.run::<__m256, N, R>() }
        }
        #[target_feature(enable = "avx2,fma,avx512f")]
        unsafe fn with_avx512(task: &impl Task) {
            // SAFETY: the caller promises that the CPU has AVX-512 and that the task is safe to run.
            unsafe { task.run::<__m512, 4, 4>() }
        }
        assert!(lanes <= widest());
        // SAFETY: the assertion allows more than 16 lanes only on a CPU with AVX-512.
        unsafe {
            match lanes {
                0..=8 => with_avx2::<1, 8>(task),
                9..=16 => with_avx2::<2, 4>(task),
                _ => with_avx512(task),
            }
        }
    }

    /// Turns each `name(parameters) -> Output = body;` into an unsafe method that is always inlined.
    macro_rules! methods {
        ($($name:ident($($parameters:tt)*) $(-> $output:ty)? = $body:expr;)*) => {$(
            #[inline(always)]
            unsafe fn $name($($parameters)*) $(-> $output)? {
                // SAFETY: the caller keeps the contract of `Vector`.
                unsafe { $body }
            }
        )*};
    }

    const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

    impl Vector for __m256 {
        const WIDTH: usize = 8;
        type Narrow = Self;

        methods! {
            splat(value: f32) -> Self = _mm256_set1_ps(value);
            store(self, to: *mut f32) = _mm256_storeu_ps(to, self);
            add(self, other: Self) -> Self = _mm256_add_ps(self, other);
            sub(self, other: Self) -> Self = _mm256_sub_ps(self, other);
            mul(self, other: Self) -> Self = _mm256_mul_ps(self, other);
            max(self, other: Self) -> Self = _mm256_max_ps(self, other);
            mul_add(self, factor: Self, term: Self) -> Self = _mm256_fmadd_ps(self, factor, term);
            round(self) -> Self = _mm256_round_ps::<NEAREST>(self);
            times_power_of_two(self, power: Self) -> Self = {
                // An f32 of 2 to the power n has n + 127 in the bits from 23 up, and zeros below them.
                let exponent = _mm256_add_epi32(_mm256_cvtps_epi32(power), _mm256_set1_epi32(127));
                let is_large_enough = _mm256_cmp_ps::<_CMP_NLT_UQ>(power, Self::splat(LEAST_POWER));
                let factor = _mm256_castsi256_ps(_mm256_slli_epi32::<23>(exponent));
                self.mul(_mm256_and_ps(factor, is_large_enough))
            };
            select(self, bits: u64, other: Self) -> Self = {
                // A blend looks at each lane's sign bit, so bit i is shifted to the top of lane i.
                let to_sign = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
                let signs = _mm256_sllv_epi32(_mm256_set1_epi32(bits as i32), to_sign);
                _mm256_blendv_ps(other, self, _mm256_castsi256_ps(signs))
            };
        }
    }

    impl Vector for __m512 {
        const WIDTH: usize = 16;
        type Narrow = __m256;

        methods! {
            splat(value: f32) -> Self = _mm512_set1_ps(value);
            store(self, to: *mut f32) = _mm512_storeu_ps(to, self);
            add(self, other: Self) -> Self = _mm512_add_ps(self, other);
            sub(self, other: Self) -> Self = _mm512_sub_ps(self, other);
            mul(self, other: Self) -> Self = _mm512_mul_ps(self, other);
            max(self, other: Self) -> Self = _mm512_max_ps(self, other);
            mul_add(self, factor: Self, term: Self) -> Self = _mm512_fmadd_ps(self, factor, term);
            round(self) -> Self = _mm512_roundscale_ps::<NEAREST>(self);
            times_power_of_two(self, power: Self) -> Self = {
                let is_large_enough = _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(power, Self::splat(LEAST_POWER));
                _mm512_maskz_scalef_ps(is_large_enough, self, power)
            };
            select(self, bits: u64, other: Self) -> Self = _mm512_mask_blend_ps(bits as u16, other, self);
        }
    }
}
