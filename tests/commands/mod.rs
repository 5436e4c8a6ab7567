//! The `forage` command as a process, on the tiny model.

mod bad_input;
mod bench;
mod data;
mod doctor;
mod export;
mod full;
mod init;
mod resume;
mod score;
mod sources;
mod stored;
mod train;
