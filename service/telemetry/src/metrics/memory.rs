//! Reads a process's memory use from /proc.

use super::instruments::Gauge;

const MEMORY: Gauge = Gauge("memory_bytes", "The process's resident memory");

/// Reads a field of `/proc/PID/status`, such as `VmRSS`. Returns `None` if there is no such process or field.
pub fn memory_bytes(process: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    // A line looks like "VmRSS:    1234 kB".
    let (_, after_name) = status.split_once(&format!("{field}:"))?;
    let kibibytes: u64 = after_name.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

/// Updates the gauge of this process's memory.
pub(super) fn report() {
    match memory_bytes(std::process::id(), "VmRSS") {
        Some(bytes) => MEMORY.set(&[], bytes as f64),
        None => MEMORY.clear(),
    }
}
