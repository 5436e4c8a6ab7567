//! The [`Cluster`]: all jobs and workers. `state.rs` defines it, and each other file handles one kind of request.

mod jobs;
mod leases;
mod state;
mod tick;
mod workers;

pub use self::leases::job_of_lease;
pub use self::state::{Cluster, Refusal, Timing};
