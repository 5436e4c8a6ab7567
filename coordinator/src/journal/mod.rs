//! The journal: the write-ahead log that the cluster's state is rebuilt from, in a file or in Redis.

mod file;
mod interface;
mod redis;

pub use self::file::FileJournal;
pub use self::interface::{FORMAT, History, Journal, JournalError, Problem};
pub use self::redis::{Redis, RedisJournal};
