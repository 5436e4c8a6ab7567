//! Transformers on libtorch: loading, LoRA, an inference engine and a text encoder. Nothing here knows RL or gRPC.

pub mod attention;
pub mod decoder;
pub mod encoder;
pub mod engine;
mod error;
pub mod hub;
mod kernel;
pub mod peak;
pub mod placement;
pub mod ranks;
pub mod shim;
pub mod tensors;
pub mod text;
pub mod thread;

pub use error::{ModelError, Result};
