//! What the engines of this process have done, and how full they are.

use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Tokens that went through a model.
    pub computed_tokens: u64,
    /// Tokens that were found in the KV cache instead.
    pub reused_tokens: u64,
    pub drawn_tokens: u64,
    /// Time in steps that took in a prompt or an observation.
    pub prefill_seconds: f64,
    /// Time in steps that only drew tokens.
    pub decode_seconds: f64,
    pub occupancy: Occupancy,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Occupancy {
    pub running: usize,
    /// Sequences that wait for room in the KV pool.
    pub waiting: usize,
    pub used_slots: usize,
    pub slots: usize,
}

static LOAD: Mutex<Load> = Mutex::new(Load {
    computed_tokens: 0,
    reused_tokens: 0,
    drawn_tokens: 0,
    prefill_seconds: 0.0,
    decode_seconds: 0.0,
    occupancy: Occupancy { running: 0, waiting: 0, used_slots: 0, slots: 0 },
});

impl Load {
    pub fn now() -> Self {
        *Self::lock()
    }

    pub(super) fn lock() -> MutexGuard<'static, Self> {
        LOAD.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One engine's part of the process's occupancy. Dropping it takes that part away.
#[derive(Default)]
pub(super) struct ReportedOccupancy(Occupancy);

impl ReportedOccupancy {
    pub fn set(&mut self, new: Occupancy) {
        let old = std::mem::replace(&mut self.0, new);
        let total = &mut Load::lock().occupancy;
        total.running = total.running + new.running - old.running;
        total.waiting = total.waiting + new.waiting - old.waiting;
        total.used_slots = total.used_slots + new.used_slots - old.used_slots;
        total.slots = total.slots + new.slots - old.slots;
    }
}

impl Drop for ReportedOccupancy {
    fn drop(&mut self) {
        self.set(Occupancy::default());
    }
}
