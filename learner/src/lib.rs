//! Turns scored groups into new weights. It sees token ids, never text or tags.

mod batch;
pub mod body;
mod critic;
mod dealer;
pub mod head;
pub mod loss;
pub mod memory;
mod metrics;
pub mod optimizer;
pub mod pack;
pub mod passes;
mod policy;
mod storage;
mod team;
mod trainee;
mod trainer;
mod worker;

pub use team::follow;
pub use trainee::Trainee;
pub use trainer::Trainer;
pub use worker::run;
