//! The journal as a Redis stream, and the leader's lease. Each change of leader raises the term, and every write
//! names its term, so a deposed leader cannot write however long it was frozen.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, RedisError, ToRedisArgs};
use tokio::sync::Mutex;

use super::{FORMAT, History, Journal, JournalError, Problem};
use crate::state::Entry;

/// A snapshot is due when the entries since the last one are larger than it, and than this.
const LEAST_BYTES_BETWEEN_SNAPSHOTS: usize = 256 << 10;
/// Long enough to move a large snapshot.
const REPLY_LIMIT: Duration = Duration::from_secs(30);

// KEYS are the hash of format, term, sequence and snapshot; the lease; and the stream.
const ACQUIRE: &str = "
    if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
    redis.call('HSETNX', KEYS[1], 'format', ARGV[1])
    redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
    return redis.call('HINCRBY', KEYS[1], 'term', 1)";
const FENCE: &str = "if redis.call('HGET', KEYS[1], 'term') ~= ARGV[1] then return 0 end";
const RENEW: &str = "redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])";
const RELEASE: &str = "redis.call('DEL', KEYS[2])";
const APPEND: &str = "
    local last = tonumber(redis.call('HGET', KEYS[1], 'sequence') or 0)
    if last == tonumber(ARGV[2]) then return 1 end
    if last + 1 ~= tonumber(ARGV[2]) then return 0 end
    redis.call('XADD', KEYS[3], ARGV[2] .. '-0', 'entries', ARGV[3])
    redis.call('HSET', KEYS[1], 'sequence', ARGV[2])";
const SNAPSHOT: &str = "
    if redis.call('HGET', KEYS[1], 'sequence') ~= ARGV[2] then return 0 end
    redis.call('HSET', KEYS[1], 'snapshot_sequence', ARGV[2], 'snapshot', ARGV[3])
    redis.call('XTRIM', KEYS[3], 'MAXLEN', 0)";

/// One cluster's keys on a Redis server.
#[derive(Clone)]
pub struct Redis {
    client: Client,
    connection: Arc<Mutex<Option<MultiplexedConnection>>>,
    keys: [String; 3],
    /// How long the lease outlives a leader that has gone silent.
    pub lease: Duration,
}

impl Redis {
    pub fn new(url: &str, cluster: &str, lease: Duration) -> Result<Self, String> {
        // The URL may hold a password, so it is never repeated.
        let client = Client::open(url).map_err(|_| "expected an address such as redis://host:6379")?;
        Ok(Self { client, connection: Arc::default(), keys: Self::keys(cluster), lease })
    }

    pub fn keys(cluster: &str) -> [String; 3] {
        ["state", "leader", "journal"].map(|name| format!("{{{cluster}}}:{name}"))
    }

    fn error(&self, problem: Problem) -> JournalError {
        JournalError { place: format!("Redis at {}", self.client.get_connection_info().addr()), problem }
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, JournalError> {
        let attempt = async {
            let mut shared = self.connection.lock().await;
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(self.lease))
                .set_response_timeout(Some(REPLY_LIMIT));
            let mut connection = match shared.clone() {
                Some(connection) => connection,
                None => shared.insert(self.client.get_multiplexed_async_connection_with_config(&config).await?).clone(),
            };
            drop(shared);
            command.query_async(&mut connection).await
        };
        let error: RedisError = match attempt.await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        *self.connection.lock().await = None;
        let is_refusal = error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGTYPE"));
        Err(self.error(if is_refusal { Problem::Refused } else { Problem::Unavailable }(error.to_string())))
    }

    async fn run(&self, script: &str, arguments: impl ToRedisArgs) -> Result<u64, JournalError> {
        self.query(redis::cmd("EVAL").arg(script).arg(self.keys.len()).arg(&self.keys).arg(arguments)).await
    }

    /// Runs a script only if `term` is still the leader's.
    async fn fenced(&self, term: u64, script: &str, arguments: impl ToRedisArgs) -> Result<(), JournalError> {
        let done = self.run(&format!("{FENCE}\n{script}\nreturn 1"), (term, arguments)).await?;
        if done == 1 { Ok(()) } else { Err(self.error(Problem::Deposed)) }
    }

    /// The server's settings under which it could lose what it has acknowledged.
    pub async fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, safe) in [("appendonly", "yes"), ("appendfsync", "always"), ("maxmemory-policy", "noeviction")] {
            let reply = self.query::<HashMap<String, String>>(redis::cmd("CONFIG").arg("GET").arg(name)).await;
            let actual = reply.ok().and_then(|mut settings| settings.remove(name)).unwrap_or_else(|| "hidden".into());
            warnings
                .extend((actual != safe).then(|| {
                    format!("Redis's {name} is {actual}. Unless it is {safe}, acknowledged work can be lost")
                }));
        }
        warnings
    }

    /// Takes the lease if nobody holds it, and returns the new term. A newer format is refused first.
    pub async fn acquire(&self, name: &str) -> Result<Option<u64>, JournalError> {
        if let Some(format) = self
            .query::<Option<u32>>(redis::cmd("HGET").arg(&self.keys[0]).arg("format"))
            .await?
            .filter(|&format| format > FORMAT)
        {
            return Err(self.error(Problem::Newer(format)));
        }
        Ok(Some(self.run(ACQUIRE, (FORMAT, name, self.lease.as_millis() as u64)).await?).filter(|&term| term > 0))
    }

    /// It succeeds after the lease has run out too, as long as nobody has taken over.
    pub async fn renew(&self, term: u64, name: &str) -> Result<(), JournalError> {
        self.fenced(term, RENEW, (name, self.lease.as_millis() as u64)).await
    }

    pub async fn release(&self, term: u64) -> Result<(), JournalError> {
        self.fenced(term, RELEASE, None::<u8>).await
    }

    pub async fn open(&self, term: u64) -> Result<(RedisJournal, History), JournalError> {
        type Head = (Option<u64>, Option<u64>, Option<Vec<u8>>);
        let (last, first, snapshot): Head = self
            .query(redis::cmd("HMGET").arg(&self.keys[0]).arg(&["sequence", "snapshot_sequence", "snapshot"]))
            .await?;
        let batches: Vec<(String, (String, Vec<u8>))> =
            self.query(redis::cmd("XRANGE").arg(&self.keys[2]).arg("-").arg("+")).await?;
        // What was read is whole only if no later leader wrote meanwhile.
        self.fenced(term, "", None::<u8>).await?;
        let sequence = last.unwrap_or(0);
        if first.unwrap_or(0) + batches.len() as u64 != sequence {
            return Err(self.error(Problem::Damaged("the journal, which lacks entries,".into())));
        }
        let (mut entries, mut logged_bytes) = (Vec::new(), 0);
        for (id, (_, json)) in batches {
            let batch: Vec<Entry> =
                serde_json::from_slice(&json).map_err(|_| self.error(Problem::Damaged(format!("entry {id}"))))?;
            entries.extend(batch);
            logged_bytes += json.len();
        }
        let snapshot_bytes = snapshot.as_ref().map_or(0, Vec::len);
        Ok((
            RedisJournal { redis: self.clone(), term, sequence, logged_bytes, snapshot_bytes },
            History { snapshot, entries },
        ))
    }
}

pub struct RedisJournal {
    redis: Redis,
    term: u64,
    /// Numbers the appends, so that one whose reply was lost can be sent again.
    sequence: u64,
    logged_bytes: usize,
    snapshot_bytes: usize,
}

impl Journal for RedisJournal {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), JournalError> {
        let json = serde_json::to_vec(entries).map_err(|cause| self.redis.error(Problem::Io(cause.into())))?;
        self.redis.fenced(self.term, APPEND, (self.sequence + 1, &json)).await?;
        (self.sequence, self.logged_bytes) = (self.sequence + 1, self.logged_bytes + json.len());
        Ok(())
    }

    fn wants_snapshot(&self) -> bool {
        self.logged_bytes > self.snapshot_bytes.max(LEAST_BYTES_BETWEEN_SNAPSHOTS)
    }

    async fn save_snapshot(&mut self, state: &[u8]) -> Result<(), JournalError> {
        // Even if it fails, the next one is not due at once.
        (self.logged_bytes, self.snapshot_bytes) = (0, state.len());
        self.redis.fenced(self.term, SNAPSHOT, (self.sequence, state)).await
    }
}
