//! Safe wrappers over shim/shim.cpp.
#![allow(unsafe_code)]

pub(crate) mod c10d;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tch::Tensor;
use torch_sys::C_tensor;

use crate::kernel::PackedWeights;

unsafe extern "C" {
    safe fn forage_last_error() -> *const c_char;
    fn forage_on_each_thread(work: extern "C" fn(*const c_void), context: *const c_void);
    safe fn forage_release_threads();
    fn forage_record_product(
        input: *const C_tensor,
        output: *const C_tensor,
        matrix: *const c_void,
        multiply: extern "C" fn(*const c_void, *const f32, *mut f32, usize),
        release: extern "C" fn(*const c_void),
    );
    fn forage_flash_attention(
        query: *const C_tensor,
        key: *const C_tensor,
        value: *const C_tensor,
        query_offsets: *const C_tensor,
        key_offsets: *const C_tensor,
        most_queries: i64,
        most_keys: i64,
        window: i64,
    ) -> *mut C_tensor;
    fn forage_backward(output: *const C_tensor, gradient: *const C_tensor) -> bool;
    fn forage_take_gradient(leaf: *const C_tensor) -> *mut C_tensor;
    safe fn forage_load_cuda() -> bool;
    fn forage_enter_scope(name: *const c_char) -> *mut c_void;
    fn forage_leave_scope(scope: *mut c_void);
    safe fn forage_start_counting() -> u64;
    safe fn forage_stop_counting(handle: u64) -> i64;
    safe fn forage_keep_freed_memory();
    safe fn forage_exit(status: c_int) -> !;
}

fn last_error() -> String {
    // SAFETY: the shim returns this thread's own string, which is copied before the next call can change it.
    unsafe { CStr::from_ptr(forage_last_error()) }.to_string_lossy().into_owned()
}

/// Runs `task(0..count)` on libtorch's own threads, so that no second pool competes for the cores.
pub(crate) fn parallel_for(count: usize, task: impl Fn(usize) + Sync) {
    type Work<'a> = &'a (dyn Fn() + Sync);
    extern "C" fn run(context: *const c_void) {
        // SAFETY: `context` is the `Work` below, which outlives the parallel region.
        unsafe { (*context.cast::<Work>())() }
    }
    let next = AtomicUsize::new(0);
    let work: Work = &|| {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < count)
            .for_each(&task)
    };
    // SAFETY: `work` is `Sync`, and the call returns only when every thread is done with it.
    unsafe { forage_on_each_thread(run, (&raw const work).cast()) }
}

/// Ends this thread's OpenMP workers, which start again when needed. Call it before waiting: while more workers exist
/// than cores, OpenMP makes them all sleep between operations instead of spinning, and each operation pays to wake them.
pub fn release_threads() {
    forage_release_threads();
}

/// Tells autograd that `output`, fresh from a kernel, is `input` times frozen weights with this transpose.
pub(crate) fn record_product(input: &Tensor, output: &Tensor, transpose: Arc<PackedWeights>) {
    extern "C" fn multiply(matrix: *const c_void, upstream: *const f32, gradient: *mut f32, rows: usize) {
        // SAFETY: the shim holds the `Arc`, and passes contiguous f32 rows as wide as `output` and as `input`.
        unsafe { (*matrix.cast::<PackedWeights>()).multiply_into(upstream, gradient, rows) }
    }
    extern "C" fn release(matrix: *const c_void) {
        // SAFETY: this is the reference that was given away below, and the shim releases it once.
        drop(unsafe { Arc::from_raw(matrix.cast::<PackedWeights>()) });
    }
    assert_eq!(transpose.shape(), [input.size()[1], output.size()[1]]);
    // SAFETY: the tensors are borrowed for the whole call, and their widths were just checked.
    unsafe {
        forage_record_product(input.as_ptr(), output.as_ptr(), Arc::into_raw(transpose).cast(), multiply, release)
    }
}

/// Where each sequence starts among packed tokens, as 32-bit integers, and the longest sequence's length.
pub(crate) struct Offsets {
    pub starts: Tensor,
    pub longest: i64,
}

/// ATen's variable-length flash attention: CUDA only, differentiable, and causal from the bottom right.
pub(crate) fn flash_attention(
    [query, key, value]: [&Tensor; 3],
    queries: &Offsets,
    keys: &Offsets,
    window: Option<usize>,
) -> Tensor {
    // SAFETY: the tensors are borrowed for the whole call, and the shim catches exceptions.
    let output = unsafe {
        let (query_starts, key_starts) = (queries.starts.as_ptr(), keys.starts.as_ptr());
        let (query, key, value) = (query.as_ptr(), key.as_ptr(), value.as_ptr());
        forage_flash_attention(
            query,
            key,
            value,
            query_starts,
            key_starts,
            queries.longest,
            keys.longest,
            window.unwrap_or(0) as i64,
        )
    };
    // Like tch's own methods, this panics on failure, and the model's thread turns that into an error.
    assert!(!output.is_null(), "flash attention failed: {}", last_error());
    // SAFETY: the shim made this tensor with `new`, as tch does, and gave it away.
    unsafe { Tensor::from_ptr(output) }
}

/// Goes back from `output`, given the loss's gradient there. Like tch's own methods, it panics on failure.
pub fn backward(output: &Tensor, gradient: &Tensor) {
    // SAFETY: the tensors are borrowed for the whole call, and the shim catches exceptions.
    let done = unsafe { forage_backward(output.as_ptr(), gradient.as_ptr()) };
    assert!(done, "{}", last_error());
}

/// Removes a leaf's gradient from it, so that its memory can be freed.
pub fn take_gradient(leaf: &Tensor) -> Option<Tensor> {
    // SAFETY: the leaf is borrowed for the whole call. The shim made any result with `new`, and gave it away.
    unsafe {
        Some(forage_take_gradient(leaf.as_ptr())).filter(|taken| !taken.is_null()).map(|taken| Tensor::from_ptr(taken))
    }
}

/// Loads libtorch's CUDA half, which the binary does not link, so that one build serves every machine.
pub(crate) fn load_cuda() -> Result<(), String> {
    if forage_load_cuda() { Ok(()) } else { Err(last_error()) }
}

/// Presents everything until it is dropped as one named call, to profilers and to [`count_calls`].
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

/// Counts the libtorch operators that `work` calls on this thread, as libtorch's dispatcher sees them.
pub fn count_calls(work: impl FnOnce()) -> i64 {
    let handle = forage_start_counting();
    work();
    forage_stop_counting(handle)
}

/// Makes the allocator reuse freed tensors' memory across threads. Otherwise each large tensor is new pages to fault in.
pub fn keep_freed_memory() {
    forage_keep_freed_memory();
}

/// Replaces this process with a new one of the same command. Returns only if that fails.
pub fn restart() -> std::io::Error {
    let (mut arguments, program) = (std::env::args_os(), "/proc/self/exe");
    // SAFETY: it only marks descriptors. Gloo's sockets would otherwise stay open, and their peers would wait on them.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).exec()
}

/// Exits without running libtorch's static destructors, which are unsafe while another thread still computes.
pub fn exit(status: i32) -> ! {
    forage_exit(status)
}
