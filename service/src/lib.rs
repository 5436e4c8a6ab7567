//! The first release's paths to the crates in this folder. New code should depend on those crates directly.
//!
//! | crate | job | builds on |
//! | --- | --- | --- |
//! | `forage-wire` | converts domain types to protobuf messages and back | |
//! | `forage-telemetry` | logs, traces and metrics | |
//! | `forage-rpc` | servers, authentication, clients, load balancing and retries | wire, telemetry |
//! | `forage-bundle` | transfers artifacts, and full weights as patches | rpc, wire |
//! | `forage-worker` | heartbeats, job assignments, and the models that jobs share | all of the above |

pub use forage_rpc::{auth, client, grading, process_name, random_id};
pub use forage_telemetry::metrics;
pub use forage_wire as wire;

/// An old name, kept for compatibility.
pub use forage_rpc::MAX_MESSAGE_BYTES as LARGEST_MESSAGE;

pub mod artifacts {
    pub use forage_bundle::artifacts::{Artifacts, Checksum, receive};

    /// An old name, kept for compatibility.
    pub use forage_bundle::artifacts::CHUNK_BYTES as CHUNK;
    /// An old name, kept for compatibility.
    pub use forage_bundle::artifacts::checksum_mismatch as damaged;
}

pub mod bundle {
    pub use forage_bundle::{Entry, Listing, Mirror, Patch, Publisher, Spool, patch};
}

pub mod hosted {
    /// An old name, kept for compatibility.
    pub use forage_worker::JobResources as Hosted;
}

pub mod member {
    pub use forage_worker::Member;

    /// An old name, kept for compatibility.
    pub use forage_worker::Assignment as Duty;
    /// An old name, kept for compatibility.
    pub use forage_worker::KeepAlive as Held;
}

pub mod pool {
    pub use forage_rpc::pool::{Affinity, Pool, hash};

    /// An old name, kept for compatibility.
    pub use forage_rpc::pool::ConnectOptions as Access;
    /// An old name, kept for compatibility.
    pub use forage_rpc::pool::Routing as Spread;
}

pub mod retry {
    pub use forage_rpc::retry::{is_outage, retry};

    /// An old name, kept for compatibility.
    pub use forage_rpc::retry::MAX_TRIES as TRIES;
    /// An old name, kept for compatibility.
    pub use forage_rpc::retry::is_fatal_to_job as dooms_job;
    /// An old name, kept for compatibility.
    pub use forage_rpc::retry::retry_outages as persist;
    /// An old name, kept for compatibility.
    pub use forage_rpc::retry::retry_outages_for as within;
}

pub mod server {
    pub use forage_rpc::server::{Builder, Health, Server, ServerError};

    /// An old name, kept for compatibility.
    pub use forage_rpc::server::BoundSocket as Listening;
    /// An old name, kept for compatibility.
    pub use forage_rpc::server::GrpcService as Served;
}

pub mod telemetry {
    pub use forage_telemetry::trace::{HEADER, current, link};
    pub use forage_telemetry::{finish, init, logs_json};
}
