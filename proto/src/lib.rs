//! The `forage.v1` gRPC API, generated from the definitions beside this crate.

#[allow(clippy::unwrap_used, clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("forage.v1");
}

/// The encoded definitions, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
