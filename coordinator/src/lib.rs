//! Runs the jobs: leases tasks to actors, gathers their groups into batches for the learner, and publishes its weights.
//! It touches no tensor.
//!
//! - [`state`] makes every decision, as a pure state machine. Start reading there.
//! - [`journal`] stores those decisions, and `durable` holds each reply back until they are stored.
//! - [`store`] holds what is large: data, groups, weights and checkpoints.
//! - `service` turns gRPC calls into requests to the state machine, and [`admission`] turns submissions into jobs.
//! - `election` decides which of several coordinators leads, and `cleanup` deletes what is no longer needed.

mod access;
pub mod admission;
pub mod allow;
mod cleanup;
mod clock;
mod coordinator;
mod datasets;
mod deletion;
mod durable;
mod election;
mod errors;
pub mod journal;
mod leader;
mod metrics;
mod reports;
mod service;
mod settings;
pub mod state;
pub mod store;

pub use coordinator::Coordinator;
pub use leader::Leader;
pub use settings::Settings;
