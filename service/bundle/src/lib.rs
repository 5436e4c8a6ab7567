//! Moves data, weights and checkpoints between workers and the coordinator's store.
//!
//! An *artifact* is a stored file, named by its SHA-256. A *bundle* is a set of files that is too large for memory,
//! such as fully tuned weights. Its [`Listing`] describes each file as a full copy and the patches since that copy.
//!
//! The learner uploads each version with a [`Publisher`], and an actor follows it with a [`Mirror`]. An actor that has
//! an earlier version downloads only the patches, and a new actor starts from the full copy. Every patched file is
//! checked against the checksum of the learner's file.

pub mod artifacts;
mod listing;
mod mirror;
pub mod patch;
mod publisher;
mod scratch;
mod spool;

pub use crate::listing::{Entry, Listing, Patch};
pub use crate::mirror::Mirror;
pub use crate::publisher::Publisher;
pub use crate::spool::Spool;
