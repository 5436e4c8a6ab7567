//! The journal as a Redis stream, and the lease in Redis that says which coordinator leads.
//!
//! Each change of leader raises a number, the term. Every write names its term, and Redis rejects any but the current
//! one (a fencing token). A deposed leader therefore cannot write, however long it was frozen.

mod client;
mod journal;
mod scripts;

pub use self::client::Redis;
pub use self::journal::RedisJournal;
