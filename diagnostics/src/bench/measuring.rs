//! Times work, reads memory use, and sums up samples.

use std::time::Instant;

pub fn peak_memory_mb() -> Option<u64> {
    memory_mb(std::process::id(), "VmHWM")
}

pub fn memory_mb(process: u32, field: &str) -> Option<u64> {
    forage_service::metrics::memory_bytes(process, field).map(|bytes| bytes / 1_000_000)
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (work(), started.elapsed().as_secs_f64())
}

/// Interpolated, so that the median of an even count is the one that the peers report.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let place = (values.len() - 1) as f64 * share;
    let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
    below + (above - below) * place.fract()
}
