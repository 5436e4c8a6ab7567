//! A run's folder and its files, the report made from them, and comparisons of several runs.

pub mod compare;
mod folder;
mod lines;
mod read;
mod recorder;
pub mod report;
mod tensorboard;

pub use crate::folder::{Lines, RunFolder};
pub use crate::lines::{EvalLine, StepLine};
pub use crate::recorder::{History, Recorder, Sample};
