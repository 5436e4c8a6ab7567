//! Traces the calls that libtorch's dispatcher sees, for benchmarks and tests of what a step does.

use std::ffi::{CStr, c_char, c_void};

use serde::Deserialize;

unsafe extern "C" {
    fn forage_enter_scope(name: *const c_char) -> *mut c_void;
    fn forage_leave_scope(scope: *mut c_void);
    safe fn forage_start_trace() -> u64;
    safe fn forage_stop_trace(handle: u64) -> *const c_char;
}

/// Presents everything until it is dropped as one named call, to profilers and to a [`Trace`].
pub(crate) struct Scope(*mut c_void);

impl Scope {
    pub fn enter(name: &'static CStr) -> Self {
        // SAFETY: `name` is a C string that lives forever.
        Self(unsafe { forage_enter_scope(name.as_ptr()) })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `forage_enter_scope` on this thread, and is freed once.
        unsafe { forage_leave_scope(self.0) }
    }
}

/// The calls that some work made on this thread, in the order in which they ended.
pub struct Trace {
    pub calls: Vec<Call>,
}

#[derive(Debug, Deserialize)]
pub struct Call {
    /// Such as `aten::mm`, or `forage::attend` for a named operation.
    pub name: String,
    /// How many other calls it ran within.
    pub depth: usize,
    /// Whether it makes the host wait for a GPU, or would if its tensors were on one.
    pub waits: bool,
    pub inputs: Vec<TracedTensor>,
    pub outputs: Vec<TracedTensor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct TracedTensor {
    /// The address of its memory, which its views share.
    pub storage: u64,
    /// Where it starts in that memory, in values.
    pub offset: i64,
    pub shape: Vec<i64>,
}

impl Trace {
    pub fn of(work: impl FnOnce()) -> Self {
        let handle = forage_start_trace();
        work();
        // SAFETY: the shim returns this thread's own string, which is read before the next trace can change it.
        let lines = unsafe { CStr::from_ptr(forage_stop_trace(handle)) }.to_string_lossy();
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|cause| panic!("{cause} in the trace: {line}"));
        Self { calls: lines.lines().map(parse).collect() }
    }

    /// The calls that the work made itself. A named operation or a graph's replay is one, whatever it does inside.
    pub fn operations(&self) -> usize {
        self.calls.iter().filter(|call| call.depth == 0).count()
    }

    /// How often the host waited for the device.
    pub fn syncs(&self) -> usize {
        self.calls.iter().filter(|call| call.waits).count()
    }
}

/// Counts the libtorch operators that `work` calls on this thread. See [`Trace::operations`].
pub fn count_calls(work: impl FnOnce()) -> i64 {
    Trace::of(work).operations() as i64
}
