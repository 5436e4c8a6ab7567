//! Serves gRPC services behind the guard, with health and reflection beside them.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::{Request, Response};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::transport::ServerTlsConfig;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::Service;

use crate::auth::{Guard, Tokens};
use crate::observed::Observed;
use crate::pool::{Access, Pool, Spread};

/// Calls in progress on one connection. An actor has a few for each of its tasks.
const MOST_STREAMS: u32 = 4096;
/// Many times a stream's 1 MiB, so that an upload which waits for the store does not hold up heartbeats.
const CONNECTION_WINDOW: u32 = 16 << 20;
/// Ends the calls of a client that has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot set up reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error("the server failed: {}", forage_core::root_cause(.0))]
    Transport(#[from] tonic::transport::Error),
    #[error("the server stopped")]
    Stopped,
}

/// A port that clients can be told of before its server starts.
pub struct Listening {
    incoming: TcpIncoming,
    address: SocketAddr,
}

impl Listening {
    fn on(address: SocketAddr) -> Result<Self, ServerError> {
        let cannot_listen = |cause| ServerError::Listen(address, cause);
        let incoming = TcpIncoming::bind(address).map_err(cannot_listen)?.with_nodelay(Some(true));
        Ok(Self { address: incoming.local_addr().map_err(cannot_listen)?, incoming })
    }

    pub fn on_loopback() -> Result<Self, ServerError> {
        Self::on((Ipv4Addr::LOCALHOST, 0).into())
    }

    pub fn pool(&self, token: Option<String>) -> Pool {
        local_pool(self.address, token)
    }
}

/// A connection of its own, to a server in this process.
#[allow(clippy::expect_used)]
fn local_pool(address: SocketAddr, token: Option<String>) -> Pool {
    Pool::new(&address.to_string(), Access { token, ..Access::default() }, Spread::Evenly)
        .expect("its own address and token are valid")
}

/// A server that is yet to start.
pub struct Builder {
    pub address: SocketAddr,
    pub tls: Option<ServerTlsConfig>,
    pub tokens: Option<Tokens>,
    routes: Routes,
    names: Vec<&'static str>,
}

pub trait Served:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
    + NamedService
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Served for S where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + NamedService
        + Clone
        + Send
        + Sync
        + 'static
{
}

impl Builder {
    /// On a free loopback port, open to anyone.
    pub fn on_loopback() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: None,
            tokens: None,
            routes: Routes::default(),
            names: Vec::new(),
        }
    }

    pub fn with<S: Served>(mut self, service: S) -> Self {
        self.names.push(S::NAME);
        Self { routes: self.routes.add_service(service), ..self }
    }

    /// It is not ready until [`Health::set`] says so.
    pub async fn start(self) -> Result<Server, ServerError> {
        let socket = Listening::on(self.address)?;
        self.start_on(socket).await
    }

    pub async fn start_on(self, Listening { incoming, address }: Listening) -> Result<Server, ServerError> {
        let (reporter, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(forage_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
            self.names
                .iter()
                .chain(&["grpc.health.v1.Health"])
                .fold(builder, |builder, name| builder.with_service_name(*name))
        };
        let routes = self
            .routes
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let health = Health { reporter, names: self.names };
        health.set(false, false).await;

        let mut server = tonic::transport::Server::builder()
            .max_concurrent_streams(MOST_STREAMS)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_keepalive_interval(Some(PING_INTERVAL));
        if let Some(tls) = self.tls {
            server = server.tls_config(tls)?;
        }
        let (guard, stop) =
            (Guard { tokens: self.tokens.map(Arc::new), inner: routes.prepare() }, CancellationToken::new());
        let task = tokio::spawn(server.serve_with_incoming_shutdown(
            Observed(guard),
            incoming,
            stop.clone().cancelled_owned(),
        ));
        Ok(Server { address, health, task, stop: stop.drop_guard() })
    }
}

#[derive(Clone)]
pub struct Health {
    reporter: HealthReporter,
    names: Vec<&'static str>,
}

impl Health {
    /// `ready` is the process's own status, and `serving` that of its services. They differ for a standby.
    pub async fn set(&self, ready: bool, serving: bool) {
        crate::metrics::READY.store(ready, Ordering::Relaxed);
        for (name, well) in self.names.iter().map(|name| (*name, serving)).chain([("", ready)]) {
            self.reporter
                .set_service_status(name, if well { ServingStatus::Serving } else { ServingStatus::NotServing })
                .await;
        }
    }
}

/// A running server, which takes no more calls once it is dropped.
pub struct Server {
    pub address: SocketAddr,
    pub health: Health,
    task: tokio::task::JoinHandle<Result<(), tonic::transport::Error>>,
    stop: DropGuard,
}

impl Server {
    pub async fn on_loopback(service: impl Served) -> Result<Self, ServerError> {
        let server = Builder::on_loopback().with(service).start().await?;
        server.health.set(true, true).await;
        Ok(server)
    }

    pub fn pool(&self) -> Pool {
        local_pool(self.address, None)
    }

    /// Waits until the server stops, which it only does by failing.
    pub async fn failure(&mut self) -> ServerError {
        match (&mut self.task).await {
            Ok(Err(error)) => error.into(),
            _ => ServerError::Stopped,
        }
    }

    /// Takes no more calls, and waits for those in progress.
    pub async fn drain(self) {
        self.health.set(false, false).await;
        drop(self.stop);
        drop(self.task.await);
    }
}
