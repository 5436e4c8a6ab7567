//! One role of a cluster, as a process of its own.

pub mod coordinator;
mod engines;
mod listener;
pub mod ranks;
pub mod workers;
