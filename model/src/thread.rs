//! A model belongs to one OS thread: grad mode is thread-local, and a tensor is not `Sync`.

use std::sync::{Mutex, PoisonError};

use forage_core::panics;

use crate::error::says_out_of_memory;
use crate::{ModelError, Result, shim};

/// Starts a thread whose tensor operations use `cores` cores, or all of them for 0.
pub fn spawn(name: &str, cores: usize, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let run = move || {
        use_cores(cores);
        work();
    };
    let started = std::thread::Builder::new().name(name.to_owned()).spawn(run);
    started.map(drop).map_err(|error| ModelError::Failed(error.to_string()))
}

/// Runs `work` to its end on a new thread.
pub async fn run<T, E>(
    name: &str,
    cores: usize,
    work: impl FnOnce() -> std::result::Result<T, E> + Send + 'static,
) -> std::result::Result<T, E>
where
    T: Send + 'static,
    E: From<ModelError> + Send + 'static,
{
    let (reply, outcome) = tokio::sync::oneshot::channel();
    spawn(name, cores, move || drop(reply.send(guarded(|| Ok(work())))))?;
    outcome.await.map_err(stopped)??
}

/// For the calling thread.
pub fn use_cores(cores: usize) {
    static SETTING: Mutex<()> = Mutex::new(());
    let _alone = SETTING.lock().unwrap_or_else(PoisonError::into_inner);
    let all = std::thread::available_parallelism().map_or(1, usize::from);
    // The first call makes libtorch copy its process-wide setting to this thread, and so does the first through the shim,
    // which has its own copy of that check. Ours must come after both.
    tch::get_num_threads();
    shim::parallel_for(2, |_| {});
    shim::release_threads();
    tch::set_num_threads(if cores == 0 { all } else { cores } as i32);
}

/// Turns a panic in tch, which is how it reports running out of memory, into an error.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // Printing a backtrace takes memory, and the standard library deadlocks if there is none.
    panics::catch(says_out_of_memory, work)
        .unwrap_or_else(|message| Err(ModelError::Failed(message.lines().next().unwrap_or("a panic").to_owned())))
}

pub(crate) fn stopped<Cause>(_: Cause) -> ModelError {
    ModelError::Failed("its thread has stopped".into())
}
