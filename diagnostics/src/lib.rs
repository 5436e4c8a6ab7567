//! What a machine has, whether it computes correctly, whether a recipe fits in it, and how fast it runs.

pub mod bench;
pub mod check;
pub mod gpu;
pub mod machine;
mod memory;
pub mod plan;
mod remedy;
mod roles;
mod test_model;
mod units;
