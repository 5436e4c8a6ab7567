//! One [`Job`]. `state.rs` defines it, `leases.rs` and `rounds.rs` decide which events happen to it, and `apply.rs`
//! carries the events out.

mod apply;
mod blobs;
mod checkpoints;
mod leases;
mod picks;
mod rounds;
mod slots;
mod state;
mod volatile;
mod worker_deaths;

pub use self::leases::Outcome;
pub use self::picks::Pick;
pub use self::rounds::{Batch, Commit};
pub use self::state::Job;
