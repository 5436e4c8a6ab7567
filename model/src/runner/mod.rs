//! Computes one step of the engine: from packed tokens to logits, and from logits to new tokens.
//!
//! The same code runs on every device. Only what stands behind the named operations of [`crate::ops`] differs.

mod adapters;
mod batch;
mod forward;
mod fused;
mod inputs;
mod plain;
mod sampler;

pub(crate) use self::adapters::{FrozenAdapter, MOST_ADAPTERS};
pub(crate) use self::batch::StepBatch;
pub(crate) use self::fused::FusedRunner;
pub(crate) use self::plain::plain_logits;
pub(crate) use self::sampler::{RowToSample, Sampled, sample};
