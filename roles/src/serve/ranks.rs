//! A learner's place among its ranks, and what it does when their group breaks.

use std::sync::OnceLock;
use std::time::Duration;

use forage_common::failure::Failure;
use forage_model::decoder::SharedDecoder;
use forage_model::ranks::{Parting, Ranks, Rendezvous, Seat};
use forage_model::{shim, thread};
use tokio_util::sync::CancellationToken;

/// Lets the other ranks notice, and keeps a fault that repeats from spinning.
const PAUSE_BEFORE_RESTART: Duration = Duration::from_millis(250);

/// Cancelled by a signal to this very process.
static TERMINATING: OnceLock<CancellationToken> = OnceLock::new();

#[derive(clap::Args)]
#[group(id = "ranks")]
#[command(next_help_heading = "A learner's ranks")]
pub struct Arguments {
    /// How many processes train as one learner
    #[arg(long, env = "WORLD_SIZE", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    world_size: u16,
    /// This one's number among them, from 0
    #[arg(long, env = "RANK", value_name = "N")]
    rank: Option<u16>,
    /// Its number on this machine, which turns --device cuda into cuda:N
    #[arg(long, env = "LOCAL_RANK", value_name = "N")]
    local_rank: Option<u16>,
    /// Rank 0's name or address
    #[arg(long, env = "MASTER_ADDR", value_name = "HOST", default_value = "127.0.0.1")]
    master_addr: String,
    #[arg(long, env = "MASTER_PORT", value_name = "PORT", default_value_t = 29500)]
    master_port: u16,
}

struct Signals {
    terminating: CancellationToken,
    winding_down: CancellationToken,
}

impl Parting for Signals {
    fn wants_to_leave(&self) -> bool {
        self.terminating.is_cancelled()
    }

    fn wind_down(&self) {
        self.winding_down.cancel();
    }
}

/// Neither Gloo nor NCCL can be mended in place, so the process starts afresh and waits for the group to form again.
pub(super) fn start_again(cause: &str) -> ! {
    std::thread::sleep(PAUSE_BEFORE_RESTART);
    if TERMINATING.get().is_some_and(CancellationToken::is_cancelled) {
        shim::exit(0);
    }
    tracing::warn!("the ranks start again: {}", cause.lines().next().unwrap_or_default());
    tracing::error!("cannot restart: {}", shim::restart());
    shim::exit(1)
}

impl Arguments {
    /// `None` for a learner that is alone.
    pub fn seat(&self) -> Result<Option<Seat>, Failure> {
        let (size, host, port) = (self.world_size.into(), self.master_addr.clone(), self.master_port);
        match self.rank.map(usize::from) {
            None | Some(0) if size == 1 => Ok(None),
            Some(rank) if rank < size => Ok(Some(Seat { rank, size, host, port })),
            _ => Err(Failure::input(format!("WORLD_SIZE is {size}, so RANK must be from 0 to {}", size - 1))),
        }
    }

    pub fn device(&self, given: Option<String>) -> Option<String> {
        match (given.as_deref(), self.local_rank) {
            (Some("cuda"), Some(index)) => Some(format!("cuda:{index}")),
            _ => given,
        }
    }
}

/// Waits for the others. When any of them is `terminating`, the first rank's `winding_down` is cancelled.
pub(super) async fn join(
    seat: Seat,
    silence: Duration,
    terminating: CancellationToken,
    winding_down: CancellationToken,
) -> Result<Ranks, Failure> {
    TERMINATING.get_or_init(|| terminating.clone());
    let join = move || {
        let rendezvous = Rendezvous::enter(seat, start_again).map_err(Failure::input)?;
        rendezvous.watch(silence, Signals { terminating, winding_down });
        Ok(rendezvous.complete())
    };
    thread::run("rendezvous", 1, join).await
}

/// It returns only with a failure. Otherwise the process ends or restarts when the first rank does.
pub(super) async fn follow(ranks: Ranks, decoder: SharedDecoder, device: Option<String>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Handle::current();
    let Err(error) =
        thread::run("learner", 0, move || forage_learner::follow(&ranks, &decoder, device.as_deref(), &runtime)).await;
    Err(Failure::run(error))
}
