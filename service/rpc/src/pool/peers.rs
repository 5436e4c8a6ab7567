//! The servers that a pool knows, and the choice of one for each request.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tonic::transport::Channel;

use super::options::Routing;

/// How long round robin skips an address that failed.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(2);

/// A request extension. Requests with equal values go to the same server, which may then answer from its cache.
#[derive(Clone, Copy)]
pub struct Affinity(pub u64);

/// A hash for an [`Affinity`]. Every process of one build computes the same hash for a value.
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone)]
pub(super) struct Peer {
    pub address: SocketAddr,
    pub channel: Channel,
    last_failure: Option<Instant>,
}

impl Peer {
    fn is_healthy(&self) -> bool {
        self.last_failure.is_none_or(|failure| failure.elapsed() > FAILURE_COOLDOWN)
    }
}

#[derive(Default)]
pub(super) struct Peers {
    by_address: BTreeMap<SocketAddr, Peer>,
    request_count: u64,
}

impl Peers {
    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty()
    }

    pub fn contains(&self, address: SocketAddr) -> bool {
        self.by_address.contains_key(&address)
    }

    pub fn add(&mut self, address: SocketAddr, channel: Channel) {
        self.by_address.insert(address, Peer { address, channel, last_failure: None });
    }

    pub fn retain(&mut self, keep: impl Fn(&SocketAddr) -> bool) {
        self.by_address.retain(|address, _| keep(address));
    }

    pub fn record_failure(&mut self, address: SocketAddr) {
        if let Some(peer) = self.by_address.get_mut(&address) {
            peer.last_failure = Some(Instant::now());
        }
    }

    /// Chooses the server for the next request. Returns `None` only if no server is known.
    pub fn choose(&mut self, routing: Routing, affinity: Option<Affinity>) -> Option<Peer> {
        self.request_count += 1;
        let chosen = match routing {
            Routing::Evenly => self.next_healthy(affinity).or_else(|| self.least_recently_failed()),
            Routing::ToLeader => self.least_recently_failed(),
        };
        chosen.cloned()
    }

    fn next_healthy(&self, affinity: Option<Affinity>) -> Option<&Peer> {
        let healthy: Vec<&Peer> = self.by_address.values().filter(|peer| peer.is_healthy()).collect();
        if healthy.is_empty() {
            return None;
        }
        match affinity {
            // This is rendezvous hashing. When a server comes or goes, only that server's keys move.
            Some(Affinity(key)) => healthy.into_iter().max_by_key(|peer| hash((key, peer.address))),
            None => Some(healthy[self.request_count as usize % healthy.len()]),
        }
    }

    /// A server that never failed comes first. The choice stays the same until the chosen server fails.
    fn least_recently_failed(&self) -> Option<&Peer> {
        self.by_address.values().min_by_key(|peer| peer.last_failure)
    }
}
