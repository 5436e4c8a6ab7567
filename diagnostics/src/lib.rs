//! What a machine has, whether it computes correctly, whether a recipe fits in it, and how fast it runs.

pub mod bench;
pub mod check;
pub mod machine;
mod memory;
pub mod plan;
mod stage;
