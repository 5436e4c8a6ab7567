//! Operators and copies that tch does not offer. Like tch's own methods, they panic on failure.

use std::ffi::c_void;

use tch::Tensor;
use tch::kind::Element;
use torch_sys::C_tensor;

use super::errors::last_error;
use super::trace::Scope;

unsafe extern "C" {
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
    fn forage_multiply_into_f32(left: *const C_tensor, right: *const C_tensor) -> *mut C_tensor;
    fn forage_upload(values: *const c_void, count: i64, buffer: *const C_tensor) -> bool;
    fn forage_download(source: *const C_tensor, values: *mut c_void) -> bool;
}

/// # Safety
/// `result` must be what a function of the shim returned: null, or a tensor that it made with `new` and gave away.
unsafe fn take_result(result: *mut C_tensor, operator: &str) -> Tensor {
    assert!(!result.is_null(), "{operator} failed: {}", last_error());
    // SAFETY: as the caller promised.
    unsafe { Tensor::from_ptr(result) }
}

/// Where each sequence starts among packed tokens, as 32-bit integers, and the longest sequence's length.
pub(crate) struct Offsets {
    pub starts: Tensor,
    pub longest: i64,
}

/// ATen's variable-length flash attention: CUDA only, differentiable, and causal from the bottom right.
pub(crate) fn flash_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    queries: &Offsets,
    keys: &Offsets,
    window: Option<usize>,
) -> Tensor {
    // SAFETY: the tensors are borrowed for the whole call, and the shim catches exceptions.
    unsafe {
        let output = forage_flash_attention(
            query.as_ptr(),
            key.as_ptr(),
            value.as_ptr(),
            queries.starts.as_ptr(),
            keys.starts.as_ptr(),
            queries.longest,
            keys.longest,
            window.unwrap_or(0) as i64,
        );
        take_result(output, "flash attention")
    }
}

/// A product of bf16 matrices whose f32 sums are not rounded. It is CUDA only, and has no backward.
pub(crate) fn multiply_into_f32(left: &Tensor, right: &Tensor) -> Tensor {
    // SAFETY: the tensors are borrowed for the whole call, and the shim catches exceptions.
    unsafe { take_result(forage_multiply_into_f32(left.as_ptr(), right.as_ptr()), "a product") }
}

/// Copies `values` to the start of a vector on any device, without waiting for that device.
pub(crate) fn upload<T: Element>(values: &[T], buffer: &Tensor) {
    let _scope = Scope::enter(c"forage::upload");
    assert_eq!(buffer.kind(), T::KIND);
    // SAFETY: the shim reads `values.len()` values of the buffer's type, which is `T`, and checks that they fit.
    let done = unsafe { forage_upload(values.as_ptr().cast(), values.len() as i64, buffer.as_ptr()) };
    assert!(done, "{}", last_error());
}

/// Waits for the device, and copies a tensor's values to the host.
pub(crate) fn download<T: Element>(source: &Tensor) -> Vec<T> {
    let _scope = Scope::enter(c"forage::download");
    assert_eq!(source.kind(), T::KIND);
    let mut values = vec![T::ZERO; source.numel()];
    // SAFETY: `values` has room for all of the tensor's values, whose type is `T`.
    let done = unsafe { forage_download(source.as_ptr(), values.as_mut_ptr().cast()) };
    assert!(done, "{}", last_error());
    values
}
