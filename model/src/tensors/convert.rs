//! Copies values between tensors and plain memory.

use safetensors::Dtype;
use tch::{Device, Kind, Tensor};

use crate::{ModelError, Result};

/// Copies a tensor's values to the host as f32, in row-major order.
pub fn to_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    let flat = tensor.detach().to_device(Device::Cpu).to_kind(Kind::Float).contiguous().view(-1);
    Ok(Vec::try_from(flat)?)
}

/// Makes a tensor on the host from its values' bytes, in row-major order.
pub(super) fn to_tensor(bytes: &[u8], shape: &[usize], dtype: Dtype) -> Result<Tensor> {
    let kind = match dtype {
        Dtype::F32 => Kind::Float,
        Dtype::BF16 => Kind::BFloat16,
        Dtype::F16 => Kind::Half,
        other => return Err(ModelError::Refused(format!("{other:?} values are not supported"))),
    };
    // tch copies as many bytes as the shape implies, without checking that they are there.
    let expected_length = shape.iter().try_fold(kind.elt_size_in_bytes(), |length, &size| length.checked_mul(size));
    if expected_length != Some(bytes.len()) {
        return Err(ModelError::Refused("its size does not match its shape".into()));
    }
    Ok(Tensor::f_from_data_size(bytes, &torch_shape(shape), kind)?)
}

/// libtorch counts in `i64`, and safetensors in `usize`.
pub(super) fn torch_shape(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&size| size as i64).collect()
}
