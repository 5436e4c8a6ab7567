//! Forage's gRPC servers and clients: authentication, load balancing and retries.

pub mod auth;
pub mod client;
pub mod grading;
mod ids;
mod limits;
pub mod pool;
pub mod retry;
pub mod server;

pub use crate::ids::{process_name, random_id};
pub use crate::limits::MAX_MESSAGE_BYTES;
