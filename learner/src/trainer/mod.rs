//! The trainer. `models.rs` defines and builds it, `update.rs` trains it, and `checkpoint.rs` saves and loads it.

mod checkpoint;
mod models;
mod offload;
mod update;

pub use self::models::Trainer;
