//! Runs one role of a cluster as a process of its own.

pub mod coordinator;
mod engine_metrics;
mod listener;
pub mod ranks;
pub mod workers;
