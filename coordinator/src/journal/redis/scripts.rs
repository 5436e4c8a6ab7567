//! The Lua scripts that change a cluster's keys. Redis runs each script atomically.
//!
//! Every script gets the same three keys:
//!
//! - `KEYS[1]` is the state: a hash of `format`, `term`, `sequence`, `snapshot_sequence` and `snapshot`.
//! - `KEYS[2]` is the leader's lease: a key that holds the leader's name, and expires unless it is renewed.
//! - `KEYS[3]` is the journal: a stream with one item for each append.

/// Takes the lease and returns the new term, or returns 0 if the lease is taken.
/// The arguments are the format, the coordinator's name, and the length of the lease in milliseconds.
pub(super) const ACQUIRE: &str = "
    if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
    redis.call('HSETNX', KEYS[1], 'format', ARGV[1])
    redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
    return redis.call('HINCRBY', KEYS[1], 'term', 1)";

const FENCE: &str = "if redis.call('HGET', KEYS[1], 'term') ~= ARGV[1] then return 0 end";

/// Wraps one of the scripts below, so that it runs only if its first argument is the current term. The wrapped script
/// returns 1 if it succeeds, and 0 if it is rejected.
pub(super) fn fenced(script: &str) -> String {
    format!("{FENCE}\n{script}\nreturn 1")
}

/// Changes nothing, so that only the term is checked.
pub(super) const CHECK_TERM: &str = "";

/// Extends the lease. The arguments are the term, the coordinator's name, and the length of the lease in milliseconds.
pub(super) const RENEW: &str = "redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])";

/// Gives the lease up. The only argument is the term.
pub(super) const RELEASE: &str = "redis.call('DEL', KEYS[2])";

/// Appends entries. The arguments are the term, the append's sequence number, and the entries as JSON.
/// Repeating the last append succeeds without effect, and a gap in the sequence is rejected.
pub(super) const APPEND: &str = "
    local last = tonumber(redis.call('HGET', KEYS[1], 'sequence') or 0)
    if last == tonumber(ARGV[2]) then return 1 end
    if last + 1 ~= tonumber(ARGV[2]) then return 0 end
    redis.call('XADD', KEYS[3], ARGV[2] .. '-0', 'entries', ARGV[3])
    redis.call('HSET', KEYS[1], 'sequence', ARGV[2])";

/// Saves a snapshot and empties the stream. The arguments are the term, the sequence number of the last append, and
/// the snapshot.
pub(super) const SNAPSHOT: &str = "
    if redis.call('HGET', KEYS[1], 'sequence') ~= ARGV[2] then return 0 end
    redis.call('HSET', KEYS[1], 'snapshot_sequence', ARGV[2], 'snapshot', ARGV[3])
    redis.call('XTRIM', KEYS[3], 'MAXLEN', 0)";
