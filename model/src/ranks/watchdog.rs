//! Finds dead and frozen ranks by heartbeats through the store.
//!
//! Without this, a collective would wait for ever on a frozen rank, and NCCL would wait on a dead one too. Rank 0
//! checks every rank's heartbeats. The other ranks check only that rank 0's store still answers.

use std::convert::Infallible;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use super::rendezvous::{RankConfig, Rendezvous, claims_key, connect};
use crate::shim::c10d::Store;

/// The number of heartbeats that a rank sends within the longest silence that is allowed.
const BEATS_PER_SILENCE: u32 = 8;

/// A counter that is above 0 once any rank has been told to stop.
const LEAVING_KEY: &str = "leaving";

/// Counts a rank's heartbeats.
fn beats_key(rank: usize) -> String {
    format!("beats/{rank}")
}

/// Lets a rank that is told to stop ask rank 0 to stop the whole group in good order.
pub trait GracefulShutdown: Send + 'static {
    /// Whether this rank has been told to stop.
    fn wants_to_leave(&self) -> bool;
    /// Called on rank 0 at each heartbeat, once any rank wants to leave.
    fn wind_down(&self);
}

impl Rendezvous {
    /// From now until the process ends, abandons the group when a rank has been silent for `silence`.
    pub fn watch(&self, silence: Duration, shutdown: impl GracefulShutdown) {
        let config = self.config.clone();
        let address = self.address;
        let abandon = self.abandon;
        let (beat_sender, beat_receiver) = mpsc::channel();

        thread::spawn(move || {
            let store = connect(address).unwrap_or_else(|cause| abandon(&cause));
            let Err(cause) = run_heartbeats(store, &config, silence, &shutdown, &beat_sender);
            abandon(&cause)
        });
        // A call to a frozen store never returns, so a second thread checks that the first keeps going.
        thread::spawn(move || {
            while beat_receiver.recv_timeout(silence).is_ok() {}
            abandon("rank 0 is silent")
        });
    }
}

/// Sends heartbeats until the group breaks, and reports each finished one to `beat_sender`.
fn run_heartbeats(
    store: Store,
    config: &RankConfig,
    silence: Duration,
    shutdown: &impl GracefulShutdown,
    beat_sender: &Sender<()>,
) -> Result<Infallible, String> {
    let mut watched_ranks: Vec<WatchedRank> = (0..config.size).map(WatchedRank::new).collect();
    loop {
        store.add(&beats_key(config.rank), 1)?;
        let requests_to_leave = store.add(LEAVING_KEY, i64::from(shutdown.wants_to_leave()))?;
        if config.rank == 0 {
            if requests_to_leave > 0 {
                shutdown.wind_down();
            }
            for watched in &mut watched_ranks {
                watched.check(&store)?;
            }
        }
        beat_sender.send(()).map_err(|cause| cause.to_string())?;
        thread::sleep(silence / BEATS_PER_SILENCE);
    }
}

/// What rank 0 knows of one rank's heartbeats.
struct WatchedRank {
    rank: usize,
    /// Its count of heartbeats at the last check.
    beats: i64,
    /// The number of checks in a row at which that count had not changed.
    missed_beats: u32,
}

impl WatchedRank {
    fn new(rank: usize) -> Self {
        Self { rank, beats: 0, missed_beats: 0 }
    }

    /// Fails if the rank has been silent for too long. A rank that has not joined yet may take as long as it likes.
    fn check(&mut self, store: &Store) -> Result<(), String> {
        let has_joined = store.add(&claims_key(self.rank), 0)? > 0;
        let beats = store.add(&beats_key(self.rank), 0)?;
        if has_joined && beats == self.beats {
            self.missed_beats += 1;
        } else {
            self.missed_beats = 0;
        }
        self.beats = beats;
        if self.missed_beats > BEATS_PER_SILENCE {
            return Err(format!("rank {} is silent", self.rank));
        }
        Ok(())
    }
}
