//! Turns a submission into a job: checks it, stores its data, and queues it. `submit.rs` has the steps in order.

mod branch;
mod intake;
mod prepare;
mod queue;
mod request;
mod submit;
mod uploads;

pub use self::intake::{Intake, Prepared};
pub(crate) use self::queue::Submissions;
