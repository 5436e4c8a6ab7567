//! Times work, reads memory use, and sums up samples.

use std::time::Instant;

use forage_model::engine::Load;
use forage_telemetry::metrics::memory_bytes;

/// The most memory that this process has held at once.
pub fn peak_memory_mb() -> Option<u64> {
    status_field_mb(std::process::id(), "VmHWM")
}

/// The memory that a process holds now.
pub fn resident_memory_mb(process_id: u32) -> Option<u64> {
    status_field_mb(process_id, "VmRSS")
}

fn status_field_mb(process_id: u32, field: &str) -> Option<u64> {
    memory_bytes(process_id, field).map(|bytes| bytes / 1_000_000)
}

/// The result of `work`, and the seconds that it took.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    let result = work();
    (result, started.elapsed().as_secs_f64())
}

/// What this process's engines did during some time.
#[derive(Clone, Copy)]
pub struct EngineWork {
    /// The tokens that went through the model, which leaves out those that were found in the cache.
    pub computed_tokens: u64,
    pub drawn_tokens: u64,
    pub prefill_seconds: f64,
    pub decode_seconds: f64,
}

impl EngineWork {
    pub fn since(before: Load) -> Self {
        let now = Load::now();
        Self {
            computed_tokens: now.computed_tokens - before.computed_tokens,
            drawn_tokens: now.drawn_tokens - before.drawn_tokens,
            prefill_seconds: now.prefill_seconds - before.prefill_seconds,
            decode_seconds: now.decode_seconds - before.decode_seconds,
        }
    }
}

/// There must be at least one value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 0.5)
}

/// It interpolates between neighbours, so that the median of an even count is the one that the peers report.
pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let position = (sorted.len() - 1) as f64 * share;
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    below + (above - below) * position.fract()
}
