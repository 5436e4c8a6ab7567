//! Turns the panics by which a library reports a failure into values.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// Tells from its message whether a panic is one that the caller deals with.
pub type Expected = fn(&str) -> bool;

/// Runs `work`, and gives the message of its panic as the error. An expected panic is not printed.
pub fn catch<T>(expected: Expected, work: impl FnOnce() -> T) -> Result<T, String> {
    thread_local!(static EXPECTED: Cell<Option<Expected>> = const { Cell::new(None) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !EXPECTED.get().is_some_and(|expected| expected(message(info.payload()))) {
                report(info);
            }
        }));
    });
    let outer = EXPECTED.replace(Some(expected));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    EXPECTED.set(outer);
    outcome.map_err(|payload| message(&*payload).to_owned())
}

fn message(payload: &(dyn Any + Send)) -> &str {
    payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(payload.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
}
