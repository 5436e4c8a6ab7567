//! Runs a job: leases prompts, gathers groups, hands out batches and publishes weights. It touches no tensor.
//!
//! [`state`] decides, [`journal`] remembers, and the rest carries messages.

mod examples;
mod job;
pub mod journal;
mod service;
pub mod state;
mod store;

pub use examples::{Examples, Pick};
pub use job::Job;

#[derive(Debug, thiserror::Error)]
pub enum CoordinatorError {
    #[error(transparent)]
    Journal(#[from] journal::JournalError),
    #[error("the artifact store: {0}")]
    Store(#[from] object_store::Error),
    #[error("this run has already made {done} steps, so train.steps cannot be {asked}")]
    PastTheEnd { done: u32, asked: u32 },
}
