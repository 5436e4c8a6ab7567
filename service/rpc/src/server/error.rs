//! The ways in which a server fails.

use std::net::SocketAddr;

/// Why a server could not start, or why it stopped.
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
