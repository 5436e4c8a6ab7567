//! How fast a device multiplies matrices at best.

use std::time::Instant;

use tch::{Kind, Tensor};

use crate::kernel::PackedWeights;
use crate::placement::Placement;

const TRIES: usize = 8;

/// In FLOP/s: the faster of libtorch and, on a CPU in f32, Forage's kernel, whether or not the placement uses it.
pub fn matmul_peak(placement: Placement) -> f64 {
    let size = if placement.device.is_cuda() { 8192 } else { 1536 };
    let matrix = placement.put(&Tensor::rand([size, size], tch::kind::FLOAT_CPU).to_kind(Kind::BFloat16));
    let best = |multiply: &dyn Fn() -> Tensor| {
        let rate = |_| {
            let started = Instant::now();
            // Reading a value waits for the device.
            multiply().double_value(&[0, 0]);
            2.0 * (size as f64).powi(3) / started.elapsed().as_secs_f64()
        };
        (0..TRIES).map(rate).fold(0.0, f64::max)
    };
    let packed = placement.with_cpu_kernel(true).uses_kernel().then(|| PackedWeights::new(&matrix)).flatten();
    best(&|| matrix.mm(&matrix.tr())).max(packed.map_or(0.0, |packed| best(&|| packed.multiply(&matrix))))
}
