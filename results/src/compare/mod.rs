//! A comparison: the runs that its file asks for, which of them have finished, and the table of their scores.
//!
//! A comparison runs every method on every data set and model, once for each seed. `file` parses its TOML file, and
//! [`plan`] expands that into runs with checked recipes. [`records`] keeps track of which runs have finished.
//! [`scores`] reads their held-out scores, and [`table`] lays those out.

pub mod file;
mod metrics;
mod names;
mod overrides;
pub mod plan;
pub mod records;
pub mod scores;
pub mod table;
