//! Collective operations over c10d: Gloo for tensors on the host, and NCCL for tensors on a GPU.

use std::sync::{Arc, Mutex, PoisonError};

use tch::{Device, Kind, Tensor};

use crate::shim::c10d::{Backend, NCCL_SHIM, Operation, Store};
use crate::{ModelError, Result};

/// What a process calls when its group has broken. It must not return, since no collective can be trusted after that.
pub type Abandon = fn(cause: &str) -> !;

/// Whether this build can run collectives on GPUs.
pub fn has_nccl() -> bool {
    !NCCL_SHIM.is_empty()
}

/// This process's handle on its process group.
///
/// Every rank must make the same calls in the same order. A process that trains alone can make the same calls, and they
/// use no network.
#[derive(Clone, Default)]
pub struct Ranks {
    /// `None` for a process that trains alone.
    group: Option<Arc<ProcessGroup>>,
}

pub(super) struct ProcessGroup {
    rank: usize,
    size: usize,
    abandon: Abandon,
    backends: Mutex<Backends>,
    store: Store,
}

struct Backends {
    gloo: Backend,
    /// Started by the first collective on a GPU.
    nccl: Option<Backend>,
}

impl ProcessGroup {
    pub fn new(rank: usize, size: usize, store: Store, gloo: Backend, abandon: Abandon) -> Self {
        Self { rank, size, abandon, backends: Mutex::new(Backends { gloo, nccl: None }), store }
    }

    /// Runs a collective, and abandons the group if it fails.
    fn run(&self, operation: Operation, output: &Tensor, input: &Tensor) {
        if let Err(cause) = self.try_run(operation, output, input) {
            (self.abandon)(&cause);
        }
    }

    fn try_run(&self, operation: Operation, output: &Tensor, input: &Tensor) -> std::result::Result<(), String> {
        let mut backends = self.backends.lock().unwrap_or_else(PoisonError::into_inner);
        if !output.device().is_cuda() {
            return backends.gloo.run(operation, output, input);
        }
        let nccl = match &mut backends.nccl {
            Some(nccl) => nccl,
            not_started => not_started.insert(Backend::nccl(&self.store, self.rank, self.size)?),
        };
        nccl.run(operation, output, input)
    }
}

impl Ranks {
    /// A process that trains alone.
    pub const ALONE: Self = Self { group: None };

    pub(super) fn in_group(group: ProcessGroup) -> Self {
        Self { group: Some(Arc::new(group)) }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.group.as_ref().map_or(0, |group| group.rank)
    }

    /// The number of processes, which PyTorch calls the world size.
    pub fn size(&self) -> usize {
        self.group.as_ref().map_or(1, |group| group.size)
    }

    /// Whether this is rank 0.
    pub fn is_first(&self) -> bool {
        self.rank() == 0
    }

    /// Gives up the group, because this rank can no longer make the same calls as the others.
    ///
    /// It returns only in a process that trains alone.
    pub fn abandon(&self, cause: &str) {
        if let Some(group) = &self.group {
            (group.abandon)(cause);
        }
    }

    /// All-reduce: overwrites `own` with the sum of all the ranks' tensors, and returns it.
    pub fn sum(&self, own: Tensor) -> Tensor {
        self.run_in_place(Operation::Sum, own)
    }

    /// All-reduce: overwrites `own` with the elementwise maximum of all the ranks' tensors, and returns it.
    pub fn max(&self, own: Tensor) -> Tensor {
        self.run_in_place(Operation::Max, own)
    }

    /// Overwrites `tensor` with rank 0's values, and returns it. It must have the same shape on every rank.
    pub fn broadcast(&self, tensor: Tensor) -> Tensor {
        self.run_in_place(Operation::Broadcast, tensor)
    }

    /// Sums the ranks' vectors, and returns this rank's part of the sum. The length must be a multiple of the size.
    pub fn reduce_scatter(&self, whole: &Tensor) -> Tensor {
        self.run_into_new(Operation::ReduceScatter, whole, whole.numel() / self.size())
    }

    /// Joins the ranks' vectors in the order of the ranks. They must all have the same length.
    pub fn all_gather(&self, part: &Tensor) -> Tensor {
        self.run_into_new(Operation::AllGather, part, part.numel() * self.size())
    }

    /// Gives rank 0's `bytes` to every rank. What the other ranks pass is ignored.
    pub fn share_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.broadcast_bytes(0, bytes)
    }

    /// Whether `own` is true on any rank.
    pub fn any(&self, own: bool) -> bool {
        self.max(Tensor::from_slice(&[i64::from(own)])).int64_value(&[0]) > 0
    }

    /// Fails on every rank if `own` is an error on any.
    ///
    /// A rank that failed keeps its own error. The others get the message of the highest rank that failed.
    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        const NO_FAILURE: i64 = -1;
        let own_failure = if own.is_err() { self.rank() as i64 } else { NO_FAILURE };
        let failed_rank = self.max(Tensor::from_slice(&[own_failure])).int64_value(&[0]);
        if failed_rank == NO_FAILURE {
            return own;
        }
        let own_message = match &own {
            Ok(_) => String::new(),
            Err(error) => error.to_string(),
        };
        let message = self.broadcast_bytes(failed_rank as usize, own_message.as_bytes());
        match own {
            Ok(_) => Err(ModelError::Refused(format!("rank {failed_rank}: {}", String::from_utf8_lossy(&message)))),
            Err(error) => Err(error),
        }
    }

    fn run_in_place(&self, operation: Operation, tensor: Tensor) -> Tensor {
        if let Some(group) = &self.group {
            group.run(operation, &tensor, &tensor);
        }
        tensor
    }

    fn run_into_new(&self, operation: Operation, input: &Tensor, output_length: usize) -> Tensor {
        let Some(group) = &self.group else {
            return input.shallow_clone();
        };
        let output = Tensor::empty(output_length as i64, (input.kind(), input.device()));
        group.run(operation, &output, input);
        output
    }

    /// The shim broadcasts only from rank 0. So this uses sums, to which every rank but the sender adds zeros.
    fn broadcast_bytes(&self, sender: usize, bytes: &[u8]) -> Vec<u8> {
        let is_sender = self.rank() == sender;
        let own_length = if is_sender { bytes.len() as i64 } else { 0 };
        let length = self.sum(Tensor::from_slice(&[own_length])).int64_value(&[0]);

        let own = if is_sender { Tensor::from_slice(bytes) } else { Tensor::zeros(length, (Kind::Uint8, Device::Cpu)) };
        let mut received = vec![0; length as usize];
        if length > 0 {
            self.sum(own).copy_data(&mut received, length as usize);
        }
        received
    }
}
