//! The inference engine: continuous batching over a pooled, prefix-sharing KV cache, on a thread of its own.
//!
//! A request carries its whole sequence and the engine holds no session. An episode that waits for a search leaves
//! the batch, and finds its earlier turns in the cache when it returns.

mod batcher;
mod cache;
mod handle;
mod load;
pub mod memory;
mod policy;
mod request;
mod scheduler;
mod settings;

pub use self::batcher::Batcher;
pub use self::handle::Engine;
pub use self::load::{Load, Occupancy};
pub use self::policy::Policy;
pub use self::request::{Generation, Reply, Request, Stop};
pub use self::settings::EngineSettings;
pub use crate::generator::Sampling;
