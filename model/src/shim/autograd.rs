//! Gives Forage's own operations a place in libtorch's autograd graph.

use std::ffi::{CString, c_char, c_void};

use tch::Tensor;
use torch_sys::C_tensor;

use super::errors::last_error;
use crate::error::guarded;

unsafe extern "C" {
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
    fn forage_backward(output: *const C_tensor, gradient: *const C_tensor) -> bool;
    fn forage_take_gradient(leaf: *const C_tensor) -> *mut C_tensor;
}

/// Takes the gradient of an operation's output, and gives those of its inputs.
type BackwardFn = Box<dyn Fn(&Tensor) -> Vec<Tensor>>;

extern "C" fn call_backward(context: *const c_void, upstream: *mut C_tensor, gradients: *mut c_void) {
    // SAFETY: the context is the box that `record` gave away.
    let backward = unsafe { &*context.cast::<BackwardFn>() };
    // SAFETY: the shim made this tensor with `new`, and gave it away.
    let upstream = unsafe { Tensor::from_ptr(upstream) };
    match guarded(|| Ok(backward(&upstream))) {
        Ok(found) => {
            for gradient in &found {
                // SAFETY: `gradients` is the shim's own list, and it copies what it is given.
                unsafe { forage_give_gradient(gradients, gradient.as_ptr()) }
            }
        }
        Err(error) => {
            let text = CString::new(error.to_string()).unwrap_or_default();
            // SAFETY: the shim copies the text.
            unsafe { forage_set_error(text.as_ptr()) }
        }
    }
}

extern "C" fn release_backward(context: *const c_void) {
    // SAFETY: this is the box that `record` gave away, and the shim releases it once.
    drop(unsafe { Box::from_raw(context.cast::<BackwardFn>().cast_mut()) });
}

/// Tells autograd how `output`, fresh from a kernel, came from `inputs`, as a custom `torch.autograd.Function` would.
///
/// If any input needs a gradient, `prepare` makes the backward function. For an input that needs none, that function
/// may give `Tensor::new()`. On a GPU it runs on autograd's own thread, while this one waits for it.
pub(crate) fn record<const N: usize, Backward: Fn(&Tensor) -> [Tensor; N] + 'static>(
    inputs: [&Tensor; N],
    output: Tensor,
    prepare: impl FnOnce() -> Backward,
) -> Tensor {
    if forage_grad_is_enabled() && inputs.iter().any(|input| input.requires_grad()) {
        let backward = prepare();
        let backward: BackwardFn = Box::new(move |upstream| backward(upstream).into());
        let context = Box::into_raw(Box::new(backward));
        let inputs = inputs.map(Tensor::as_ptr);
        // SAFETY: the tensors are borrowed for the whole call.
        unsafe { forage_record(inputs.as_ptr(), N, output.as_ptr(), context.cast(), call_backward, release_backward) }
    }
    output
}

/// Goes back from `output`, given the loss's gradient there. Like tch's own methods, it panics on failure.
pub fn backward(output: &Tensor, gradient: &Tensor) {
    // SAFETY: the tensors are borrowed for the whole call, and the shim catches exceptions.
    let done = unsafe { forage_backward(output.as_ptr(), gradient.as_ptr()) };
    assert!(done, "{}", last_error());
}

/// Removes a leaf's gradient from it, so that its memory can be freed.
pub fn take_gradient(leaf: &Tensor) -> Option<Tensor> {
    // SAFETY: the leaf is borrowed for the whole call.
    let gradient = unsafe { forage_take_gradient(leaf.as_ptr()) };
    if gradient.is_null() {
        return None;
    }
    // SAFETY: the shim made this tensor with `new`, and gave it away.
    Some(unsafe { Tensor::from_ptr(gradient) })
}
