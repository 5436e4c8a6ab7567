//! The `forage` command as a process, on the tiny model.

mod bad_input;
mod data;
mod export;
mod resume;
mod score;
mod sources;
mod stored;
mod train;
