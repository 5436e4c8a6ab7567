//! The limits that servers and clients must agree on.

/// The largest message between services. A group with top-p masks, or a large profile, exceeds tonic's 4 MiB.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
