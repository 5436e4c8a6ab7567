//! The error type of this crate.

/// Why a download failed. The caller adds the name of the model or the file.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;
