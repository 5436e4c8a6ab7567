//! Forage's domain, free of tensors, I/O and the network.

pub mod advantage;
pub mod codec;
pub mod episode;
pub mod example;
pub mod f1;
pub mod metrics;
pub mod prompts;
pub mod recipe;
pub mod reward;
pub mod seed;
pub mod tags;
pub mod task;
pub mod trajectory;
