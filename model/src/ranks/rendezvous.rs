//! How ranks find each other. They may start in any order, and long apart.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Abandon, Group, Ranks};
use crate::shim::c10d::{Backend, Store};

const PAUSE: Duration = Duration::from_millis(100);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Seat {
    pub rank: usize,
    pub size: usize,
    /// Where the first rank listens.
    pub host: String,
    pub port: u16,
}

/// A rank that has its seat, in a group that may still lack others.
pub struct Rendezvous {
    pub(super) seat: Seat,
    pub(super) address: SocketAddr,
    pub(super) abandon: Abandon,
    store: Store,
}

pub(super) fn connect(address: SocketAddr) -> Result<Store, String> {
    // c10d would log each failed try at length.
    TcpStream::connect_timeout(&address, STORE_TIMEOUT).map_err(|cause| cause.to_string())?;
    Store::open(address, None, STORE_TIMEOUT)
}

impl Seat {
    /// `None` if it is too early: the name is not known yet, the first rank is not there, or it has yet to notice that
    /// this seat's last holder is dead.
    fn take(&self) -> Result<Option<(SocketAddr, Store)>, String> {
        let found = (self.host.as_str(), self.port).to_socket_addrs().ok().and_then(Iterator::min);
        let Some(address) = found else { return Ok(None) };
        // The first rank binds the socket itself, since c10d would listen on every interface.
        let store = match (self.rank == 0).then(|| TcpListener::bind(address)) {
            Some(Ok(listener)) => Store::open(address, Some(listener), STORE_TIMEOUT),
            Some(Err(cause)) if cause.kind() == ErrorKind::AddrNotAvailable => return Ok(None),
            Some(Err(cause)) => return Err(format!("cannot listen on {address}: {cause}")),
            None => connect(address),
        };
        let is_free = |store: &Store| store.add(&format!("seat/{}", self.rank), 1) == Ok(1);
        Ok(store.ok().filter(is_free).map(|store| (address, store)))
    }
}

impl Rendezvous {
    /// Waits for the first rank.
    pub fn enter(seat: Seat, abandon: Abandon) -> Result<Self, String> {
        let (address, store) = loop {
            match seat.take()? {
                Some(taken) => break taken,
                None => std::thread::sleep(PAUSE),
            }
        };
        let size = seat.size as i64;
        let mut first_size = if seat.rank == 0 { store.add("size", size) } else { Ok(0) };
        while first_size == Ok(0) {
            first_size = store.add("size", 0);
        }
        match first_size.unwrap_or_else(|cause| abandon(&cause)) {
            first_size if first_size == size => Ok(Self { seat, address, abandon, store }),
            first_size => Err(format!("WORLD_SIZE is {size} here, but {first_size} on rank 0")),
        }
    }

    /// Waits for all the others.
    pub fn complete(self) -> Ranks {
        let Self { seat: Seat { rank, size, .. }, address, abandon, store } = self;
        let mut present = store.add("present", 1);
        while present.as_ref().is_ok_and(|&present| present < size as i64) {
            std::thread::sleep(PAUSE);
            present = store.add("present", 0);
        }
        let on_loopback = Some(address.ip()).filter(|ip| ip.is_loopback());
        let gloo = present.and_then(|_| Backend::gloo(&store, rank, size, on_loopback));
        let backends = Mutex::new((gloo.unwrap_or_else(|cause| abandon(&cause)), None));
        Ranks(Some(Arc::new(Group { rank, size, abandon, backends, store })))
    }
}
