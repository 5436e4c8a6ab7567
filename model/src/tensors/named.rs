//! Tensors in memory by name, and their form as safetensors bytes.

use std::collections::{BTreeMap, HashMap};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tch::{Device, Kind, Tensor};

use super::Source;
use super::convert::to_tensor;
use crate::{ModelError, Result};

/// What PyTorch calls a state dict.
pub type NamedTensors = BTreeMap<String, Tensor>;

impl Source for NamedTensors {
    fn has(&self, name: &str) -> bool {
        self.contains_key(name)
    }

    fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let Some(tensor) = self.get(name) else {
            return Err(malformed(format!("{name} is missing")));
        };
        if tensor.size() != shape {
            return Err(malformed(format!("{name} has shape {:?}, not {shape:?}", tensor.size())));
        }
        Ok(tensor.detach().copy())
    }
}

/// Serialises the tensors as a safetensors file in f32. Equal tensors give equal bytes.
pub fn to_bytes(tensors: &NamedTensors) -> Result<Vec<u8>> {
    to_bytes_as(tensors, Kind::Float)
}

/// Serialises the tensors as a safetensors file in `kind`, which must be f32 or bf16.
pub fn to_bytes_as(tensors: &NamedTensors, kind: Kind) -> Result<Vec<u8>> {
    let dtype = if kind == Kind::BFloat16 { Dtype::BF16 } else { Dtype::F32 };
    let buffers = tensors.values().map(|tensor| raw_bytes(tensor, kind)).collect::<Result<Vec<_>>>()?;

    let mut views = Vec::new();
    for ((name, tensor), bytes) in tensors.iter().zip(&buffers) {
        let shape = tensor.size().into_iter().map(|size| size as usize).collect();
        views.push((name, TensorView::new(dtype, shape, bytes).map_err(malformed)?));
    }
    // transformers looks in the metadata for the framework that wrote the file.
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    safetensors::serialize(views, Some(metadata)).map_err(malformed)
}

/// Reads every tensor of a safetensors file, on the host and in the precision that it was stored in.
pub fn from_bytes(bytes: &[u8]) -> Result<NamedTensors> {
    let file = SafeTensors::deserialize(bytes).map_err(malformed)?;
    let mut tensors = NamedTensors::new();
    for (name, view) in file.iter() {
        tensors.insert(name.to_owned(), to_tensor(view.data(), view.shape(), view.dtype())?);
    }
    Ok(tensors)
}

/// A tensor's values as `kind`, in row-major order.
fn raw_bytes(tensor: &Tensor, kind: Kind) -> Result<Vec<u8>> {
    let on_host = tensor.detach().to_device(Device::Cpu).to_kind(kind).contiguous();
    let mut bytes = vec![0; on_host.numel() * kind.elt_size_in_bytes()];
    on_host.f_copy_data_u8(&mut bytes, on_host.numel())?;
    Ok(bytes)
}

fn malformed(cause: impl std::fmt::Display) -> ModelError {
    ModelError::Refused(format!("malformed tensors: {cause}"))
}
