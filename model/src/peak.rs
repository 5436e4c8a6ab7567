//! Measures how fast a device multiplies matrices at best.

use std::time::Instant;

use tch::{Kind, Tensor};

use crate::kernel::PackedWeights;
use crate::placement::Placement;

const TRIES: usize = 8;
/// The side of the square matrices that a CPU multiplies.
const CPU_SIZE: i64 = 1536;
/// A GPU needs larger matrices to reach its peak.
const GPU_SIZE: i64 = 8192;

/// The device's peak rate in FLOP/s.
///
/// On a CPU in f32 this is the faster of libtorch and Forage's kernel, even if the placement has the kernel turned off.
pub fn matmul_peak(placement: Placement) -> f64 {
    let size = if placement.device.is_cuda() { GPU_SIZE } else { CPU_SIZE };
    // The kernel takes only weights that bf16 holds exactly.
    let matrix = placement.put(&Tensor::rand([size, size], tch::kind::FLOAT_CPU).to_kind(Kind::BFloat16));
    let packed = if placement.with_cpu_kernel(true).uses_cpu_kernel() { PackedWeights::new(&matrix) } else { None };

    let libtorch_rate = best_rate(size, || matrix.mm(&matrix.tr()));
    match packed {
        Some(packed) => libtorch_rate.max(best_rate(size, || packed.multiply(&matrix))),
        None => libtorch_rate,
    }
}

/// The highest rate in FLOP/s over several tries of `multiply`, which multiplies two `size` by `size` matrices.
fn best_rate(size: i64, multiply: impl Fn() -> Tensor) -> f64 {
    let operations = 2.0 * (size as f64).powi(3);
    let mut best: f64 = 0.0;
    for _ in 0..TRIES {
        let started = Instant::now();
        // Reading a value waits until the device has finished.
        multiply().double_value(&[0, 0]);
        best = best.max(operations / started.elapsed().as_secs_f64());
    }
    best
}
