//! A server's listening socket, and connections to it from the same process.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tonic::transport::server::TcpIncoming;

use super::error::ServerError;
use crate::pool::{ConnectOptions, Pool, Routing};

/// Port 0 lets the system choose a free port.
pub(super) const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// A socket that is bound before its server starts, so that the server's clients can be created first.
pub struct BoundSocket {
    pub(super) incoming: TcpIncoming,
    pub(super) address: SocketAddr,
}

impl BoundSocket {
    pub(super) fn bind(address: SocketAddr) -> Result<Self, ServerError> {
        let cannot_listen = |cause| ServerError::Listen(address, cause);
        let incoming = TcpIncoming::bind(address).map_err(cannot_listen)?.with_nodelay(Some(true));
        let bound_address = incoming.local_addr().map_err(cannot_listen)?;
        Ok(Self { incoming, address: bound_address })
    }

    /// Binds a free port of 127.0.0.1.
    pub fn on_loopback() -> Result<Self, ServerError> {
        Self::bind(ANY_LOOPBACK_PORT)
    }

    /// A new connection to this socket, whose requests carry `token`.
    pub fn pool(&self, token: Option<String>) -> Pool {
        local_pool(self.address, token)
    }
}

/// A new connection to a server in this process.
#[allow(clippy::expect_used)]
pub(super) fn local_pool(address: SocketAddr, token: Option<String>) -> Pool {
    let options = ConnectOptions { token, ..ConnectOptions::default() };
    Pool::new(&address.to_string(), options, Routing::Evenly).expect("its own address and token are valid")
}
