//! Turns scored groups into new weights. It sees token ids, never text or tags.

mod batch;
mod critic;
pub mod head;
pub mod loss;
pub mod optimizer;
pub mod pack;
pub mod passes;
mod trainer;
mod worker;

pub use trainer::Trainer;
pub use worker::run;
