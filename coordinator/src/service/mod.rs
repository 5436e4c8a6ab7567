//! The coordinator's two gRPC services: `workers.rs` for the workers, and `jobs.rs` for researchers and admins.

mod groups;
mod jobs;
mod leases;
mod reply;
mod routes;
mod updates;
mod views;
mod watch;
mod workers;

pub(crate) use self::views::job_state;
