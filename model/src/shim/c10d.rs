//! Safe wrappers over shim/c10d.cpp.

use std::ffi::{CString, c_char, c_int, c_void};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::IntoRawFd;
use std::ptr::{self, NonNull};
use std::time::Duration;

use tch::Tensor;
use torch_sys::C_tensor;

use super::last_error;

/// Empty in a build that had no NCCL headers.
pub const NCCL_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nccl.so"));

type Handle = NonNull<c_void>;

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Operation {
    Sum,
    Max,
    Broadcast,
    ReduceScatter,
    AllGather,
}

unsafe extern "C" {
    fn forage_store_open(host: *const c_char, port: u16, listener: c_int, timeout_ms: i64) -> Option<Handle>;
    fn forage_store_add(store: Handle, key: *const c_char, amount: i64, total: &mut i64) -> bool;
    fn forage_store_close(store: Handle);
    fn forage_gloo_open(store: Handle, rank: c_int, size: c_int, host: *const c_char) -> Option<Handle>;
    fn forage_nccl_open(store: Handle, rank: c_int, size: c_int, library: *const u8, length: usize) -> Option<Handle>;
    fn forage_collective(
        backend: Handle,
        operation: Operation,
        output: *const C_tensor,
        input: *const C_tensor,
    ) -> bool;
    fn forage_backend_close(backend: Handle);
}

fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string()).unwrap_or_default()
}

/// A connection to c10d's `TCPStore`.
pub struct Store(Handle);

// SAFETY: a `TCPStore` locks around each operation.
unsafe impl Send for Store {}
// SAFETY: as above.
unsafe impl Sync for Store {}

impl Store {
    /// With a `listener`, this process also serves the store, until this is dropped.
    pub fn open(address: SocketAddr, listener: Option<TcpListener>, timeout: Duration) -> Result<Self, String> {
        let (host, listener) = (c_text(address.ip()), listener.map_or(-1, TcpListener::into_raw_fd));
        // SAFETY: `host` outlives the call, and the listener is given away.
        let opened = unsafe { forage_store_open(host.as_ptr(), address.port(), listener, timeout.as_millis() as i64) };
        opened.map(Self).ok_or_else(last_error)
    }

    /// Adds to a counter, which starts at 0, and returns its new value.
    pub fn add(&self, key: &str, amount: i64) -> Result<i64, String> {
        let (key, mut total) = (c_text(key), 0);
        // SAFETY: the store is open, and `key` outlives the call.
        unsafe { forage_store_add(self.0, key.as_ptr(), amount, &mut total) }.then_some(total).ok_or_else(last_error)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // SAFETY: it is closed once. Back ends hold references of their own.
        unsafe { forage_store_close(self.0) }
    }
}

/// A process group on Gloo or NCCL.
pub struct Backend(Handle);

// SAFETY: a back end may be used from any thread, and this is not `Sync`.
unsafe impl Send for Backend {}

impl Backend {
    pub fn gloo(store: &Store, rank: usize, size: usize, listen_on: Option<IpAddr>) -> Result<Self, String> {
        let host = listen_on.map(c_text);
        let host = host.as_ref().map_or(ptr::null(), |host| host.as_ptr());
        // SAFETY: the store is open, and `host` is null or outlives the call.
        unsafe { forage_gloo_open(store.0, rank as c_int, size as c_int, host) }.map(Self).ok_or_else(last_error)
    }

    pub fn nccl(store: &Store, rank: usize, size: usize) -> Result<Self, String> {
        if NCCL_SHIM.is_empty() {
            return Err("this build has no NCCL: see docs/setup.md".into());
        }
        // SAFETY: the store is open, and the library's bytes are static.
        let opened =
            unsafe { forage_nccl_open(store.0, rank as c_int, size as c_int, NCCL_SHIM.as_ptr(), NCCL_SHIM.len()) };
        opened.map(Self).ok_or_else(last_error)
    }

    /// Operations that work in place ignore `input`.
    pub fn run(&self, operation: Operation, output: &Tensor, input: &Tensor) -> Result<(), String> {
        // SAFETY: the tensors are borrowed for the whole call, and the shim catches exceptions.
        unsafe { forage_collective(self.0, operation, output.as_ptr(), input.as_ptr()) }
            .then_some(())
            .ok_or_else(last_error)
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        // SAFETY: it is closed once.
        unsafe { forage_backend_close(self.0) }
    }
}
