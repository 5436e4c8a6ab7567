//! Vectors of f32, so that attention is written once for each width that a CPU may have.

/// Every width gives the same bits.
///
/// # Safety
/// The CPU must have the type's instructions, and a pointer must reach [`Self::WIDTH`] values.
pub(super) trait Vector: Copy {
    const WIDTH: usize;
    /// The vector of [`super::LANES`] values, for what is left over from wider ones.
    type Narrow: Vector;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn max(self, other: Self) -> Self;
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self;
    unsafe fn round(self) -> Self;
    /// Times 2 to a whole power of at most 0, or times 0 if the power is below [`LEAST_POWER`].
    unsafe fn scaled(self, power: Self) -> Self;
    /// Lanes whose bit is 0 are taken from `other`.
    unsafe fn select(self, bits: u64, other: Self) -> Self;
}

/// Anything smaller is lost in a sum, and could become a slow subnormal.
const LEAST_POWER: f32 = -64.0;

/// Work on `N` vectors side by side, with registers to spare for `R` such rows of sums.
pub(super) trait Task {
    unsafe fn run<V: Vector, const N: usize, const R: usize>(&self);
}

pub(super) use self::cpu::{run, widest};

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

    /// # Safety
    /// The CPU must have AVX2 and FMA, and the task must be safe to run.
    pub unsafe fn run(lanes: usize, task: &impl Task) {
        #[target_feature(enable = "avx2,fma")]
        unsafe fn narrow<const N: usize, const R: usize>(task: &impl Task) {
            // SAFETY: as the caller promised.
            unsafe { task.run::<__m256, N, R>() }
        }
        #[target_feature(enable = "avx2,fma,avx512f")]
        unsafe fn wide(task: &impl Task) {
            // SAFETY: as the caller promised.
            unsafe { task.run::<__m512, 4, 4>() }
        }
        assert!(lanes <= widest());
        // SAFETY: there are over 16 lanes only with AVX-512.
        unsafe {
            match lanes {
                0..=8 => narrow::<1, 8>(task),
                9..=16 => narrow::<2, 4>(task),
                _ => wide(task),
            }
        }
    }

    macro_rules! methods {
        ($($name:ident($($parameters:tt)*) $(-> $output:ty)? = $body:expr;)*) => {$(
            #[inline(always)]
            unsafe fn $name($($parameters)*) $(-> $output)? {
                // SAFETY: as the caller promised.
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
            scaled(self, power: Self) -> Self = {
                let exponent = _mm256_add_epi32(_mm256_cvtps_epi32(power), _mm256_set1_epi32(127));
                let counts = _mm256_cmp_ps::<_CMP_NLT_UQ>(power, Self::splat(LEAST_POWER));
                self.mul(_mm256_and_ps(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(exponent)), counts))
            };
            select(self, bits: u64, other: Self) -> Self = {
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
            scaled(self, power: Self) -> Self =
                _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask::<_CMP_NLT_UQ>(power, Self::splat(LEAST_POWER)), self, power);
            select(self, bits: u64, other: Self) -> Self = _mm512_mask_blend_ps(bits as u16, other, self);
        }
    }
}
