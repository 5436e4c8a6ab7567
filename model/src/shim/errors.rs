//! The text of the last exception that the shim caught on this thread.

use std::ffi::{CStr, c_char};

unsafe extern "C" {
    safe fn forage_last_error() -> *const c_char;
}

pub(super) fn last_error() -> String {
    // SAFETY: the shim returns this thread's own string, which is copied before the next call can change it.
    unsafe { CStr::from_ptr(forage_last_error()) }.to_string_lossy().into_owned()
}
