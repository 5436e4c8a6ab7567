//! Heartbeats through the store. A collective would wait for ever on a rank that is frozen, or on NCCL's dead peer.
//!
//! The first rank watches the others, and they watch it.

use std::convert::Infallible;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use super::rendezvous::{Rendezvous, Seat, connect};
use crate::shim::c10d::Store;

const BEATS_PER_SILENCE: u32 = 8;

/// How a rank that is told to stop has the whole group wind down first.
pub trait Parting: Send + 'static {
    fn wants_to_leave(&self) -> bool;
    /// Called on the first rank, once any rank does.
    fn wind_down(&self);
}

impl Rendezvous {
    /// From now until the process ends, abandons the group when a rank has been silent for `silence`.
    pub fn watch(&self, silence: Duration, parting: impl Parting) {
        let (seat, address, abandon, (beaten, beats)) =
            (self.seat.clone(), self.address, self.abandon, mpsc::channel());
        thread::spawn(move || {
            let Err(cause) = connect(address).and_then(|store| beat(&store, &seat, silence, &parting, &beaten));
            abandon(&cause)
        });
        // A call to a frozen store does not return.
        thread::spawn(move || {
            while beats.recv_timeout(silence).is_ok() {}
            abandon("rank 0 is silent")
        });
    }
}

fn beat(
    store: &Store,
    seat: &Seat,
    silence: Duration,
    parting: &impl Parting,
    beaten: &Sender<()>,
) -> Result<Infallible, String> {
    // For each rank, its last count and for how many of this rank's beats it has stood still.
    let mut heard = vec![(0, 0); if seat.rank == 0 { seat.size } else { 0 }];
    loop {
        store.add(&format!("beats/{}", seat.rank), 1)?;
        if store.add("leaving", parting.wants_to_leave().into())? > 0 && seat.rank == 0 {
            parting.wind_down();
        }
        for (rank, (last, still)) in heard.iter_mut().enumerate() {
            let (is_seated, count) =
                (store.add(&format!("seat/{rank}"), 0)? > 0, store.add(&format!("beats/{rank}"), 0)?);
            (*last, *still) = (count, if is_seated && count == *last { *still + 1 } else { 0 });
            if *still > BEATS_PER_SILENCE {
                return Err(format!("rank {rank} is silent"));
            }
        }
        beaten.send(()).map_err(|cause| cause.to_string())?;
        thread::sleep(silence / BEATS_PER_SILENCE);
    }
}
