//! What every server, worker and client shares: serving, calling, authentication, membership and telemetry.

pub mod artifacts;
pub mod auth;
pub mod bundle;
pub mod client;
pub mod grading;
pub mod hosted;
pub mod member;
pub mod metrics;
mod observed;
pub mod pool;
pub mod retry;
pub mod server;
pub mod telemetry;
pub mod wire;

/// The largest message between services. A group with top-p masks, or a large profile, exceeds tonic's 4 MiB.
pub const LARGEST_MESSAGE: usize = 256 << 20;

/// Hexadecimal, and hard enough to guess for a secret if `bytes` is 16 or more.
pub fn random_id(bytes: usize) -> String {
    hex::encode((0..bytes).map(|_| rand::random()).collect::<Vec<u8>>())
}

/// A name for this process: its host's, and a random part, so that a restarted one is known to be new.
pub fn process_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{}-{}", host.trim(), random_id(3))
}
