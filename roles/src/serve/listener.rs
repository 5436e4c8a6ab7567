//! Where a role listens, and whom it lets in.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_data::{DataError, read_text};
use forage_job_client::{Connection, read_pem};
use forage_service::auth::Tokens;
use forage_service::server::{Builder, Server};
use forage_service::{metrics, telemetry};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Certificate, ServerTlsConfig};

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct Listener {
    /// [default: 127.0.0.1, on port 50051 for a coordinator, 50052 for a retriever, 50053 for a judge, or any free one]
    #[arg(long, env = "FORAGE_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Serve /metrics for Prometheus, and /live and /ready for probes, on this address. They need no token
    #[arg(long, env = "FORAGE_METRICS", value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// Who may call, as lines of NAME ROLE TOKEN. The role is researcher, admin or worker
    #[arg(long, env = "FORAGE_TOKENS", value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Require every caller to have a certificate that --tls-ca signed
    #[arg(long, env = "FORAGE_MUTUAL_TLS")]
    mutual_tls: bool,
    /// Listen beyond this machine with no authentication, which lets anyone read every profile
    #[arg(long, env = "FORAGE_INSECURE")]
    insecure: bool,
    /// The limit for each researcher's or admin's token. Four seconds' worth may come at once
    #[arg(long, env = "FORAGE_REQUESTS_PER_SECOND", value_name = "N", default_value = "50")]
    requests_per_second: NonZeroU32,
    /// How long it may take to finish its work after SIGTERM
    #[arg(long, env = "FORAGE_DRAIN_SECONDS", value_name = "N", default_value_t = 600)]
    drain_seconds: u32,
    #[command(flatten)]
    pub connection: Connection,
}

impl Listener {
    pub fn builder(&self, default_port: u16) -> Result<Builder, Failure> {
        let mut builder = Builder::on_loopback();
        builder.address = self.listen.unwrap_or((Ipv4Addr::LOCALHOST, default_port).into());
        if let Some(path) = &self.tokens {
            builder.tokens = Some(
                Tokens::parse(&read_text(path)?, self.requests_per_second)
                    .map_err(|cause| DataError::in_file(path, cause))?,
            );
        }
        builder.tls = match (self.connection.identity()?, &self.connection.tls_ca, self.mutual_tls) {
            (identity, _, false) => identity.map(|identity| ServerTlsConfig::new().identity(identity)),
            (Some(identity), Some(authority), true) => Some(
                ServerTlsConfig::new().identity(identity).client_ca_root(Certificate::from_pem(read_pem(authority)?)),
            ),
            _ => return Err(Failure::input("--mutual-tls needs --tls-cert, --tls-key and --tls-ca")),
        };
        if !builder.address.ip().is_loopback() {
            if builder.tokens.is_none() && !self.mutual_tls && !self.insecure {
                let advice = "Give --tokens or --mutual-tls, or else say --insecure";
                return Err(Failure::input(format!(
                    "{} can be reached from other machines, with no authentication. {advice}",
                    builder.address
                )));
            }
            if builder.tls.is_none() {
                tracing::warn!("without --tls-cert, profiles and tokens cross the network as plain text");
            }
        }
        Ok(builder)
    }

    /// Runs `work`, which should end once `draining`, and then lets the calls in progress end.
    pub async fn serve(
        &self,
        role: &'static str,
        mut server: Server,
        draining: &CancellationToken,
        work: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        if let Some(address) = self.metrics {
            let serving = metrics::serve(address, role, super::engines::report).await;
            serving.map_err(|cause| Failure::run(format!("--metrics: cannot listen on {address}: {cause}")))?;
        }
        let greeting = format!("Listening on {}", server.address);
        print(if telemetry::logs_json() {
            json!({"level": "INFO", "message": greeting}).to_string()
        } else {
            greeting
        });
        let health = server.health.clone();
        let overdue = async {
            draining.cancelled().await;
            health.set(false, false).await;
            tokio::time::sleep(Duration::from_secs(self.drain_seconds.into())).await;
        };
        let serve = async {
            tokio::select! {
                outcome = work => outcome?,
                failure = server.failure() => return Err(Failure::run(failure)),
            }
            // A client that never closes its stream must not hold the process.
            drop(tokio::time::timeout(self.connection.silence(), server.drain()).await);
            Ok(())
        };
        tokio::select! {
            outcome = serve => outcome,
            () = overdue => Err(Failure::run("it did not finish within --drain-seconds. Others will redo its work")),
        }
    }
}
