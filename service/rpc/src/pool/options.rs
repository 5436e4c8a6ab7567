//! The settings of a pool.

use std::time::Duration;

use tonic::transport::ClientTlsConfig;

/// How a client authenticates itself, and how long it waits for a sign of life.
#[derive(Clone)]
pub struct ConnectOptions {
    /// The bearer token that is sent with every request.
    pub token: Option<String>,
    /// The TLS settings for https addresses.
    pub tls: ClientTlsConfig,
    /// The timeout for connecting, for the TLS handshake, and for the reply to a keep-alive ping.
    pub patience: Duration,
}

impl Default for ConnectOptions {
    /// The options for a server in this process. It cannot die without its client, so the timeout is very long.
    fn default() -> Self {
        Self { token: None, tls: ClientTlsConfig::new(), patience: Duration::from_secs(3600) }
    }
}

/// How a pool chooses the address for a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    /// Round robin: each request goes to the next address.
    Evenly,
    /// Failover: requests stay with one address until it fails or answers `UNAVAILABLE`, as a standby does.
    ToLeader,
}
