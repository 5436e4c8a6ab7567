//! Runs the jobs: leases prompts, gathers groups, hands out batches and publishes weights. It touches no tensor.
//!
//! [`state`] decides, [`journal`] remembers, [`store`] holds what is large, and the rest carries messages.

pub mod admission;
pub mod allow;
mod datasets;
mod election;
mod janitor;
pub mod journal;
mod leader;
mod ledger;
mod metrics;
mod service;
pub mod state;
pub mod store;

pub use leader::{Coordinator, Leader, Settings};
