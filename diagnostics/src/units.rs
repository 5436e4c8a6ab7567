//! Units of memory, and how sizes are rounded for showing.

pub const MIB: f64 = (1 << 20) as f64;
pub const GB: f64 = 1e9;

/// In gigabytes to one decimal. Memory that a machine has is rounded down.
pub fn gigabytes_rounded_down(bytes: f64) -> f64 {
    (bytes / 1e8).floor() / 10.0
}

/// In gigabytes to one decimal. Memory that a role needs is rounded up.
pub fn gigabytes_rounded_up(bytes: f64) -> f64 {
    (bytes / GB * 10.0).ceil() / 10.0
}
