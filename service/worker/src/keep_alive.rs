//! Tracks the leases and jobs that a worker names in its heartbeats.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// A guard for a lease or a job. Heartbeats name its id until the guard is dropped, or until the coordinator ends it.
pub struct KeepAlive {
    pub id: String,
    /// Cancelled when the coordinator says that the lease or the job is over.
    pub ended: CancellationToken,
    held: HeldIds,
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        self.held.ended_by_id.lock().remove(&self.id);
    }
}

/// The ids of all the [`KeepAlive`] guards of a worker. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct HeldIds {
    ended_by_id: Arc<Mutex<HashMap<String, CancellationToken>>>,
}

impl HeldIds {
    pub fn hold(&self, id: String) -> KeepAlive {
        let ended = self.ended_by_id.lock().entry(id.clone()).or_default().clone();
        KeepAlive { id, ended, held: self.clone() }
    }

    /// The ids that the coordinator has not ended.
    pub fn active(&self) -> Vec<String> {
        let ended_by_id = self.ended_by_id.lock();
        ended_by_id.iter().filter(|(_, ended)| !ended.is_cancelled()).map(|(id, _)| id.clone()).collect()
    }

    /// Tells the holder of `id`, if there is one, that the coordinator has ended it.
    pub fn end(&self, id: &str) {
        let ended = self.ended_by_id.lock().get(id).cloned();
        if let Some(ended) = ended {
            ended.cancel();
        }
    }
}
