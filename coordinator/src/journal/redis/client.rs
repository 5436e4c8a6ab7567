//! The connection to Redis, and the leader's lease there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ToRedisArgs};
use tokio::sync::Mutex;

use super::scripts;
use crate::journal::{FORMAT, JournalError, Problem};

/// This is long enough to move a large snapshot.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The server's settings, and the value that each needs so that Redis never loses a write that it has acknowledged.
const SAFE_SETTINGS: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("maxmemory-policy", "noeviction")];

pub(super) const NO_ARGUMENTS: &[&str] = &[];

/// One cluster's keys on a Redis server.
#[derive(Clone)]
pub struct Redis {
    client: Client,
    /// `None` before the first command and after any error. The next command then connects anew.
    connection: Arc<Mutex<Option<MultiplexedConnection>>>,
    pub(super) state_key: String,
    leader_key: String,
    pub(super) journal_key: String,
    /// How long the leader's lease lasts without being renewed.
    pub lease: Duration,
}

impl Redis {
    /// Checks the address, but does not connect yet.
    pub fn new(url: &str, cluster: &str, lease: Duration) -> Result<Self, String> {
        // The message does not repeat the URL, because that may hold a password.
        let client = Client::open(url).map_err(|_| "expected an address such as redis://host:6379")?;
        let [state_key, leader_key, journal_key] = Self::keys(cluster);
        Ok(Self { client, connection: Arc::default(), state_key, leader_key, journal_key, lease })
    }

    /// The names of a cluster's three keys. The braces keep them in one hash slot, so that a script can use them all.
    pub fn keys(cluster: &str) -> [String; 3] {
        ["state", "leader", "journal"].map(|name| format!("{{{cluster}}}:{name}"))
    }

    /// One warning for each of the server's settings under which it could lose what it has acknowledged.
    pub async fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, safe) in SAFE_SETTINGS {
            let actual = self.server_setting(name).await.unwrap_or_else(|| "hidden".into());
            if actual != safe {
                warnings
                    .push(format!("Redis's {name} is {actual}. Unless it is {safe}, acknowledged work can be lost"));
            }
        }
        warnings
    }

    async fn server_setting(&self, name: &str) -> Option<String> {
        let mut settings: HashMap<String, String> = self.query(redis::cmd("CONFIG").arg("GET").arg(name)).await.ok()?;
        settings.remove(name)
    }

    /// Takes the lease and returns the new term, or returns `None` if the lease is taken. It fails without taking the
    /// lease if a newer version of Forage has written the journal.
    pub async fn acquire(&self, name: &str) -> Result<Option<u64>, JournalError> {
        let stored_format: Option<u32> = self.query(redis::cmd("HGET").arg(&self.state_key).arg("format")).await?;
        if let Some(format) = stored_format
            && format > FORMAT
        {
            return Err(self.error(Problem::Newer(format)));
        }
        match self.run_script(scripts::ACQUIRE, (FORMAT, name, self.lease_millis())).await? {
            0 => Ok(None),
            term => Ok(Some(term)),
        }
    }

    /// Extends the lease. This succeeds even after the lease has run out, as long as nobody else has taken over.
    pub async fn renew(&self, term: u64, name: &str) -> Result<(), JournalError> {
        self.run_fenced(term, scripts::RENEW, (name, self.lease_millis())).await
    }

    /// Gives the lease up, so that a standby can take over without waiting for it to run out.
    pub async fn release(&self, term: u64) -> Result<(), JournalError> {
        self.run_fenced(term, scripts::RELEASE, NO_ARGUMENTS).await
    }

    fn lease_millis(&self) -> u64 {
        self.lease.as_millis() as u64
    }

    /// Runs a script if `term` is still the current term, and fails with `Problem::Deposed` if it is not.
    pub(super) async fn run_fenced(
        &self,
        term: u64,
        script: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<(), JournalError> {
        match self.run_script(&scripts::fenced(script), (term, arguments)).await? {
            1 => Ok(()),
            _ => Err(self.error(Problem::Deposed)),
        }
    }

    async fn run_script(&self, script: &str, arguments: impl ToRedisArgs) -> Result<u64, JournalError> {
        let keys = [&self.state_key, &self.leader_key, &self.journal_key];
        let mut command = redis::cmd("EVAL");
        command.arg(script).arg(keys.len()).arg(&keys).arg(arguments);
        self.query(&command).await
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, JournalError> {
        let error = match self.try_query(command).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        *self.connection.lock().await = None;
        Err(self.error(problem_of(&error)))
    }

    async fn try_query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let mut connection = self.connect().await?;
        command.query_async(&mut connection).await
    }

    /// Returns the shared connection, and opens it first if there is none.
    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut shared = self.connection.lock().await;
        if let Some(connection) = shared.as_ref() {
            return Ok(connection.clone());
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.lease))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        *shared = Some(connection.clone());
        Ok(connection)
    }

    pub(super) fn error(&self, problem: Problem) -> JournalError {
        JournalError { place: format!("Redis at {}", self.client.get_connection_info().addr()), problem }
    }
}

/// Wrong credentials and keys of the wrong type need the operator. Any other error may pass.
fn problem_of(error: &RedisError) -> Problem {
    let needs_operator = error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGTYPE"));
    if needs_operator { Problem::Refused(error.to_string()) } else { Problem::Unavailable(error.to_string()) }
}
