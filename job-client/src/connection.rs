//! How to reach a cluster: its addresses, a token and TLS.

use std::path::{Path, PathBuf};
use std::time::Duration;

use forage_common::failure::Failure;
use forage_data::read_text;
use forage_rpc::client;
use forage_rpc::pool::{ConnectOptions, Pool, Routing};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::client::Client;

/// A client waits out an outage of this many silence timeouts, which is long enough for a change of leader.
const SILENCES_PER_OUTAGE: u32 = 3;

/// How to reach a cluster. Servers take the same settings.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// A TOML file of these settings, with keys such as token_file
    #[arg(long, env = "FORAGE_CONFIG", value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The coordinators' addresses, separated by commas. A name stands for all of its addresses
    #[arg(
        long,
        env = "FORAGE_COORDINATOR",
        value_name = "URLS",
        default_value = "http://127.0.0.1:50051",
        value_delimiter = ',',
        global = true
    )]
    coordinator: Vec<String>,
    /// The bearer token to call with. Prefer the variable or a file, since other users can see flags
    #[arg(long, env = "FORAGE_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, env = "FORAGE_TOKEN_FILE", value_name = "FILE", global = true)]
    token_file: Option<PathBuf>,
    /// The authority that signed the other side's certificates [default: the system's]
    #[arg(long, env = "FORAGE_TLS_CA", value_name = "PEM", global = true)]
    pub tls_ca: Option<PathBuf>,
    /// This process's own certificate, for serving TLS and for mutual TLS
    #[arg(long, env = "FORAGE_TLS_CERT", value_name = "PEM", global = true)]
    tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, env = "FORAGE_TLS_KEY", value_name = "PEM", global = true)]
    tls_key: Option<PathBuf>,
    /// How long another process may be silent before it counts as dead. Give every role the same
    #[arg(long, env = "FORAGE_SILENCE_SECONDS", value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=3600), global = true)]
    silence_seconds: u64,
}

impl Connection {
    /// How long another process may be silent before it counts as dead.
    pub fn silence(&self) -> Duration {
        Duration::from_secs(self.silence_seconds)
    }

    /// This process's TLS certificate and key, if it has them.
    pub fn identity(&self) -> Result<Option<Identity>, Failure> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some(Identity::from_pem(read_pem(certificate)?, read_pem(key)?))),
            (None, None) => Ok(None),
            _ => Err(Failure::input("--tls-cert and --tls-key go together")),
        }
    }

    /// A pool of connections to `urls`, with this process's token and TLS settings.
    pub fn pool(&self, urls: &[String], routing: Routing) -> Result<Pool, Failure> {
        let options = ConnectOptions { token: self.bearer_token()?, tls: self.client_tls()?, patience: self.silence() };
        Pool::new(&urls.join(","), options, routing).map_err(Failure::input)
    }

    /// A pool of connections to the coordinators, which sends each request to their leader.
    pub fn leader(&self) -> Result<Pool, Failure> {
        self.pool(&self.coordinator, Routing::ToLeader)
    }

    /// A client of the cluster's job service.
    pub fn client(&self) -> Result<Client, Failure> {
        Ok(Client { jobs: client::jobs(self.leader()?), patience: self.silence() * SILENCES_PER_OUTAGE })
    }

    /// `--token` takes precedence over `--token-file`.
    fn bearer_token(&self) -> Result<Option<String>, Failure> {
        let token = if let Some(token) = &self.token {
            token.clone()
        } else if let Some(file) = &self.token_file {
            read_text(file)?
        } else {
            return Ok(None);
        };
        Ok(Some(token.trim().to_owned()))
    }

    fn client_tls(&self) -> Result<ClientTlsConfig, Failure> {
        let mut tls = match &self.tls_ca {
            Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_pem(file)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some(identity) = self.identity()? {
            tls = tls.identity(identity);
        }
        Ok(tls)
    }
}

/// Reads a certificate or a key, and refuses a file that is not in PEM format.
pub fn read_pem(path: &Path) -> Result<String, Failure> {
    let text = read_text(path)?;
    if !text.contains("-----BEGIN ") {
        return Err(Failure::input(format!("{}: this is not a PEM file", path.display())));
    }
    Ok(text)
}
