//! The journal: the entries that the cluster's state is rebuilt from, in a file or in Redis.

mod file;
mod redis;

pub use self::file::FileJournal;
pub use self::redis::{Redis, RedisJournal};
use crate::state::Entry;

/// Covers the entries, the snapshots and the artifacts that they name.
pub const FORMAT: u32 = 1;

/// What a journal holds.
#[derive(Default)]
pub struct History {
    pub snapshot: Option<Vec<u8>>,
    pub entries: Vec<Entry>,
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct JournalError {
    pub place: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("another process is running this job")]
    Locked,
    #[error("{0} is damaged")]
    Damaged(String),
    #[error("it has format {0}, and this version of Forage reads only format {FORMAT}")]
    Newer(u32),
    /// It may pass. The write may or may not have happened, and can be repeated.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
    #[error("another coordinator has taken over, or the journal has lost entries")]
    Deposed,
}

pub trait Journal: Send {
    /// Returns once the entries are durable.
    fn append(&mut self, entries: &[Entry]) -> impl Future<Output = Result<(), JournalError>> + Send;

    fn wants_snapshot(&self) -> bool;

    /// Replaces every entry so far with the state that they lead to.
    fn save_snapshot(&mut self, state: &[u8]) -> impl Future<Output = Result<(), JournalError>> + Send;
}
