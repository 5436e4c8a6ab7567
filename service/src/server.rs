//! Serves one gRPC service, with health and reflection beside it.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::task::JoinHandle;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{Request, Response};
use tonic::server::NamedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint};

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen: {0}")]
    Listen(#[from] std::io::Error),
    #[error("cannot set up reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error("the server failed: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("the server stopped")]
    Stopped,
}

/// A running server, which stops accepting connections when dropped.
pub struct Server {
    pub address: SocketAddr,
    endpoint: Endpoint,
    task: JoinHandle<Result<(), tonic::transport::Error>>,
}

impl Server {
    /// Listens on a free loopback port.
    pub async fn on_loopback<S>(service: S) -> Result<Self, ServerError>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + NamedService,
        S: Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into())?.with_nodelay(Some(true));
        let address = incoming.local_addr()?;
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<S>().await;
        let reflection = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(forage_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(S::NAME)
            .with_service_name("grpc.health.v1.Health")
            .build_v1()?;
        let router =
            tonic::transport::Server::builder().add_service(health).add_service(reflection).add_service(service);
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
        Ok(Self { address, endpoint, task: tokio::spawn(router.serve_with_incoming(incoming)) })
    }

    /// A connection of its own, made on first use.
    pub fn channel(&self) -> Channel {
        self.endpoint.connect_lazy()
    }

    /// Waits until the server stops, which it only does by failing.
    pub async fn failure(&mut self) -> ServerError {
        match (&mut self.task).await {
            Ok(Err(error)) => error.into(),
            _ => ServerError::Stopped,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
