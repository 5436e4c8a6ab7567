//! Safe wrappers over shim/shim.cpp.
#![allow(unsafe_code)]

pub(crate) mod c10d;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use tch::Tensor;
use torch_sys::C_tensor;

use crate::thread::guarded;

unsafe extern "C" {
    safe fn forage_last_error() -> *const c_char;
    fn forage_on_each_thread(work: extern "C" fn(*const c_void), context: *const c_void);
    safe fn forage_release_threads();
    safe fn forage_grad_is_enabled() -> bool;
    fn forage_record(
        inputs: *const *const C_tensor,
        count: usize,
        output: *const C_tensor,
        context: *const c_void,
        go_back: extern "C" fn(*const c_void, *mut C_tensor, *mut c_void),
        release: extern "C" fn(*const c_void),
    );
    fn forage_give_gradient(gradients: *mut c_void, gradient: *const C_tensor);
    fn forage_set_error(text: *const c_char);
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
    if count <= 1 {
        return (0..count).for_each(task);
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

type GoBack = Box<dyn Fn(&Tensor) -> Vec<Tensor>>;

/// Tells autograd how `output`, fresh from a kernel, came from `inputs`. If any of them needs a gradient, `prepare`
/// makes the function from the output's gradient to theirs. It runs on this thread, as all of a CPU's backward does.
pub(crate) fn record<const N: usize, Back: Fn(&Tensor) -> [Tensor; N] + 'static>(
    inputs: [&Tensor; N],
    output: Tensor,
    prepare: impl FnOnce() -> Back,
) -> Tensor {
    extern "C" fn go_back(context: *const c_void, upstream: *mut C_tensor, gradients: *mut c_void) {
        // SAFETY: the context is the box below, and the shim gives the tensor away.
        let (back, upstream) = unsafe { (&*context.cast::<GoBack>(), Tensor::from_ptr(upstream)) };
        match guarded(|| Ok(back(&upstream))) {
            // SAFETY: here and below, `gradients` is the shim's own, and it copies what it is given.
            Ok(found) => found.iter().for_each(|each| unsafe { forage_give_gradient(gradients, each.as_ptr()) }),
            // SAFETY: as above.
            Err(error) => unsafe { forage_set_error(CString::new(error.to_string()).unwrap_or_default().as_ptr()) },
        }
    }
    extern "C" fn release(context: *const c_void) {
        // SAFETY: this is the box that was given away below, and the shim releases it once.
        drop(unsafe { Box::from_raw(context.cast::<GoBack>().cast_mut()) });
    }
    if forage_grad_is_enabled() && inputs.iter().any(|input| input.requires_grad()) {
        let back = prepare();
        let context = Box::into_raw(Box::<GoBack>::new(Box::new(move |upstream| back(upstream).into())));
        // SAFETY: the tensors are borrowed for the whole call.
        unsafe {
            forage_record(inputs.map(Tensor::as_ptr).as_ptr(), N, output.as_ptr(), context.cast(), go_back, release)
        }
    }
    output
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

fn mask_termination(how: c_int) {
    // SAFETY: the set is initialised before it is used, and only this thread's mask changes.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGTERM);
        libc::pthread_sigmask(how, &signals, std::ptr::null_mut());
    }
}

/// Call once SIGTERM has a handler. [`restart`] holds it back until then, since a container's first process ignores it.
pub fn accept_termination() {
    mask_termination(libc::SIG_UNBLOCK);
}

/// Replaces this process with a new one of the same command. Returns only if that fails.
pub fn restart() -> std::io::Error {
    let (mut arguments, program) = (std::env::args_os(), "/proc/self/exe");
    // SAFETY: it only marks descriptors. Gloo's sockets would otherwise stay open, and their peers would wait on them.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    mask_termination(libc::SIG_BLOCK);
    Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).exec()
}

/// Exits without running libtorch's static destructors, which are unsafe while another thread still computes.
pub fn exit(status: i32) -> ! {
    forage_exit(status)
}
