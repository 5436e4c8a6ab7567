//! Serves gRPC services, with authentication, metrics, health checks and reflection.

mod builder;
mod error;
mod health;
mod observe;
mod socket;

pub use self::builder::{Builder, GrpcService, Server};
pub use self::error::ServerError;
pub use self::health::Health;
pub use self::socket::BoundSocket;
