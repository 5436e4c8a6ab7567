//! Forage's domain, free of tensors, I/O and the network.

pub mod advantage;
pub mod bootstrap;
pub mod codec;
pub mod episode;
pub mod evaluation;
pub mod example;
pub mod f1;
pub mod job;
pub mod metrics;
pub mod panics;
pub mod prompts;
pub mod recipe;
pub mod reward;
pub mod seed;
pub mod tags;
pub mod task;
pub mod trajectory;

/// The innermost error's message. Network errors put what a user needs there.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
