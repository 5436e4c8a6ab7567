//! libtorch's OpenMP threads.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

unsafe extern "C" {
    fn forage_on_each_thread(work: extern "C" fn(*const c_void), context: *const c_void);
    safe fn forage_release_threads();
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
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= count {
                break;
            }
            task(index);
        }
    };
    // SAFETY: `work` is `Sync`, and the call returns only when every thread is done with it.
    unsafe { forage_on_each_thread(run, (&raw const work).cast()) }
}

/// Ends this thread's OpenMP workers, which start again when needed. Call it before waiting: while more workers exist
/// than cores, OpenMP makes them all sleep between operations instead of spinning, and each operation pays to wake
/// them.
pub fn release_threads() {
    forage_release_threads();
}
