//! Named tensors, read from a model's files or passed around as safetensors bytes.

mod pickle;
mod random;
mod shards;
mod unit;

use std::collections::{BTreeMap, HashMap};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tch::{Device, Kind, Tensor};

pub(crate) use self::random::RandomWeights;
pub use self::shards::Shards;
pub use self::unit::{Shapes, Unit};
use crate::{ModelError, Result};

pub type NamedTensors = BTreeMap<String, Tensor>;

/// Where weights are read from, one tensor at a time.
pub trait Source {
    fn has(&self, name: &str) -> bool;

    /// A tensor of the caller's own, in the precision that it was stored in. Another shape is an error.
    fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor>;
}

impl Source for NamedTensors {
    fn has(&self, name: &str) -> bool {
        self.contains_key(name)
    }

    fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        Ok(expect(self, name, shape)?.detach().copy())
    }
}

fn to_tensor(bytes: &[u8], shape: &[usize], dtype: Dtype) -> Result<Tensor> {
    let kind = match dtype {
        Dtype::F32 => Kind::Float,
        Dtype::BF16 => Kind::BFloat16,
        Dtype::F16 => Kind::Half,
        other => return Err(ModelError::Refused(format!("{other:?} values are not supported"))),
    };
    // tch copies without checking the length.
    if shape.iter().try_fold(kind.elt_size_in_bytes(), |size, &each| size.checked_mul(each)) != Some(bytes.len()) {
        return Err(ModelError::Refused("its size does not match its shape".into()));
    }
    Ok(Tensor::f_from_data_size(bytes, &shape.iter().map(|&size| size as i64).collect::<Vec<_>>(), kind)?)
}

fn malformed(cause: impl std::fmt::Display) -> ModelError {
    ModelError::Refused(format!("malformed tensors: {cause}"))
}

/// Serialises the tensors as f32. Equal tensors give equal bytes.
pub fn to_bytes(tensors: &NamedTensors) -> Result<Vec<u8>> {
    to_bytes_as(tensors, Kind::Float)
}

/// `kind` is f32 or bf16.
pub fn to_bytes_as(tensors: &NamedTensors, kind: Kind) -> Result<Vec<u8>> {
    let dtype = if kind == Kind::BFloat16 { Dtype::BF16 } else { Dtype::F32 };
    let mut buffers = Vec::new();
    for tensor in tensors.values() {
        let host = tensor.detach().to_device(Device::Cpu).to_kind(kind).contiguous();
        let mut bytes = vec![0; host.numel() * kind.elt_size_in_bytes()];
        host.f_copy_data_u8(&mut bytes, host.numel())?;
        buffers.push(bytes);
    }
    let views = tensors.iter().zip(&buffers).map(|((name, tensor), bytes)| {
        let shape = tensor.size().into_iter().map(|size| size as usize).collect();
        Ok((name, TensorView::new(dtype, shape, bytes).map_err(malformed)?))
    });
    let framework = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(framework)).map_err(malformed)
}

pub fn from_bytes(bytes: &[u8]) -> Result<NamedTensors> {
    let file = SafeTensors::deserialize(bytes).map_err(malformed)?;
    file.iter().map(|(name, view)| Ok((name.to_owned(), to_tensor(view.data(), view.shape(), view.dtype())?))).collect()
}

/// The tensor called `name`, if it has the expected shape.
fn expect<'a>(tensors: &'a NamedTensors, name: &str, shape: &[i64]) -> Result<&'a Tensor> {
    match tensors.get(name) {
        Some(tensor) if tensor.size() == shape => Ok(tensor),
        Some(tensor) => Err(malformed(format!("{name} has shape {:?}, not {shape:?}", tensor.size()))),
        None => Err(malformed(format!("{name} is missing"))),
    }
}

/// Copies a tensor's values to the host, in row-major order.
pub fn to_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(Vec::try_from(tensor.detach().to_device(Device::Cpu).to_kind(Kind::Float).contiguous().view(-1))?)
}
