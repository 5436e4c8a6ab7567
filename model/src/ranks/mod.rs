//! Processes that train one model together, over c10d: Gloo for tensors on the host, and NCCL for those on a GPU.
//!
//! Every rank must make the same calls in the same order. A rank that is alone gets the same results with no network.

mod rendezvous;
mod watchdog;

use std::sync::{Arc, Mutex, PoisonError};

use tch::{Device, Kind, Tensor};

pub use self::rendezvous::{Rendezvous, Seat};
pub use self::watchdog::Parting;
use crate::shim::c10d::{Backend, Operation, Store};
use crate::{ModelError, Result};

/// Ends a rank whose group has broken. No collective can be trusted after that.
pub type Abandon = fn(cause: &str) -> !;

#[derive(Clone, Default)]
pub struct Ranks(Option<Arc<Group>>);

struct Group {
    rank: usize,
    size: usize,
    abandon: Abandon,
    /// Gloo, and NCCL from when it is first needed.
    backends: Mutex<(Backend, Option<Backend>)>,
    store: Store,
}

pub fn has_nccl() -> bool {
    !crate::shim::c10d::NCCL_SHIM.is_empty()
}

impl Group {
    fn run(&self, operation: Operation, output: &Tensor, input: &Tensor) -> std::result::Result<(), String> {
        let (gloo, nccl) = &mut *self.backends.lock().unwrap_or_else(PoisonError::into_inner);
        let backend = match nccl {
            _ if !output.device().is_cuda() => gloo,
            Some(nccl) => nccl,
            None => nccl.insert(Backend::nccl(&self.store, self.rank, self.size)?),
        };
        backend.run(operation, output, input)
    }
}

impl Ranks {
    pub const ALONE: Self = Self(None);

    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |group| group.rank)
    }

    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(1, |group| group.size)
    }

    pub fn is_first(&self) -> bool {
        self.rank() == 0
    }

    /// For a rank that can no longer make the same calls as the others.
    pub fn abandon(&self, cause: &str) {
        if let Some(group) = &self.0 {
            (group.abandon)(cause);
        }
    }

    fn run(&self, operation: Operation, output: Tensor, input: Option<&Tensor>) -> Tensor {
        if let Some(Err(cause)) = self.0.as_ref().map(|group| group.run(operation, &output, input.unwrap_or(&output))) {
            self.abandon(&cause);
        }
        output
    }

    pub fn sum(&self, own: Tensor) -> Tensor {
        self.run(Operation::Sum, own, None)
    }

    pub fn max(&self, own: Tensor) -> Tensor {
        self.run(Operation::Max, own, None)
    }

    /// The first rank's values, in a tensor of the same shape on each.
    pub fn broadcast(&self, tensor: Tensor) -> Tensor {
        self.run(Operation::Broadcast, tensor, None)
    }

    /// This rank's part of the sum of vectors whose length the ranks divide.
    pub fn reduce_scatter(&self, whole: &Tensor) -> Tensor {
        self.exchange(Operation::ReduceScatter, whole, whole.numel() / self.size())
    }

    /// The ranks' equal parts, joined.
    pub fn all_gather(&self, part: &Tensor) -> Tensor {
        self.exchange(Operation::AllGather, part, part.numel() * self.size())
    }

    fn exchange(&self, operation: Operation, input: &Tensor, length: usize) -> Tensor {
        match self.0 {
            Some(_) => self.run(operation, Tensor::empty(length as i64, (input.kind(), input.device())), Some(input)),
            None => input.shallow_clone(),
        }
    }

    /// What the first rank gives. The others' `bytes` are ignored.
    pub fn share_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.bytes_of(0, bytes)
    }

    /// Only the sender adds anything to the sums.
    fn bytes_of(&self, sender: usize, bytes: &[u8]) -> Vec<u8> {
        let sends = self.rank() == sender;
        let length = self.sum(Tensor::from_slice(&[if sends { bytes.len() as i64 } else { 0 }])).int64_value(&[0]);
        let own = if sends { Tensor::from_slice(bytes) } else { Tensor::zeros(length, (Kind::Uint8, Device::Cpu)) };
        let mut received = vec![0; length as usize];
        if length > 0 {
            self.sum(own).copy_data(&mut received, length as usize);
        }
        received
    }

    pub fn any(&self, own: bool) -> bool {
        self.max(Tensor::from_slice(&[i64::from(own)])).int64_value(&[0]) > 0
    }

    /// Fails on every rank if it failed on any.
    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        let failed = Tensor::from_slice(&[if own.is_err() { self.rank() as i64 } else { -1 }]);
        let Ok(culprit) = usize::try_from(self.max(failed).int64_value(&[0])) else { return own };
        let cause =
            self.bytes_of(culprit, own.as_ref().err().map(ModelError::to_string).unwrap_or_default().as_bytes());
        own.and(Err(ModelError::Refused(format!("rank {culprit}: {}", String::from_utf8_lossy(&cause)))))
    }
}
