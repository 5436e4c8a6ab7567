//! What every server and worker shares: wire conversions, serving, calling, artifact transfer and logging.

pub mod artifacts;
pub mod client;
pub mod grading;
pub mod server;
pub mod telemetry;
pub mod wire;

/// The largest gRPC message, in either direction. A group with top-p masks, or a large profile, exceeds tonic's 4 MiB.
pub const LARGEST_MESSAGE: usize = 256 << 20;
