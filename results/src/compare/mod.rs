//! A comparison: the runs that its file asks for, which of them have finished, and the table of their scores.

pub mod file;
pub mod ledger;
pub mod plan;
pub mod scores;
pub mod table;
