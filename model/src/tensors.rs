//! Named tensors in the safetensors format, read from a model's shards or passed around as bytes.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensors};
use tch::{Device, Kind, Tensor};

use crate::hub::ModelFolder;
use crate::{ModelError, Result};

pub type NamedTensors = BTreeMap<String, Tensor>;

const LARGEST_HEADER: u64 = 100 << 20;

/// A model's weights on disk, read one tensor at a time.
pub(crate) struct Shards {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    metadata: Metadata,
    data_start: u64,
}

impl Shards {
    pub fn open(folder: &ModelFolder) -> Result<Self> {
        let paths = folder.weight_files()?.into_iter().map(|file| folder.path.join(file));
        let shards = paths.map(|path| Shard::open(&path).map_err(|cause| ModelError::file(&path, cause)));
        Ok(Self { folder: folder.path.clone(), shards: shards.collect::<Result<_>>()? })
    }

    fn find(&self, name: &str) -> Option<(&Shard, &TensorInfo)> {
        self.shards.iter().find_map(|shard| Some((shard, shard.metadata.info(name)?)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// The tensor on the host, in the precision that it was stored in.
    pub fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let missing = || ModelError::file(&self.folder, format!("the weights have no tensor {name}"));
        let (shard, info) = self.find(name).ok_or_else(missing)?;
        let error = |cause: String| ModelError::file(&shard.path, format!("tensor {name}: {cause}"));
        if !info.shape.iter().map(|&size| size as i64).eq(shape.iter().copied()) {
            return Err(error(format!("its shape is {:?}, but config.json implies {shape:?}", info.shape)));
        }
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        shard
            .file
            .read_exact_at(&mut bytes, shard.data_start + start as u64)
            .map_err(|cause| error(cause.to_string()))?;
        to_tensor(&bytes, &info.shape, info.dtype).map_err(|cause| error(cause.to_string()))
    }
}

impl Shard {
    fn open(path: &Path) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(|_| "not a safetensors file")?;
        let length = u64::from_le_bytes(length);
        if length > LARGEST_HEADER.min(size - 8) {
            return Err("not a safetensors file, or truncated".into());
        }
        let mut header = vec![0; length as usize];
        file.read_exact(&mut header)?;
        let metadata: Metadata = serde_json::from_slice(&header)?;
        if metadata.data_len() as u64 > size - 8 - length {
            return Err("the file is truncated".into());
        }
        Ok(Self { path: path.to_owned(), file, metadata, data_start: 8 + length })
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
    let mut buffers = Vec::new();
    for tensor in tensors.values() {
        let host = tensor.detach().to_device(Device::Cpu).to_kind(Kind::Float).contiguous();
        let mut bytes = vec![0; host.numel() * size_of::<f32>()];
        host.f_copy_data_u8(&mut bytes, host.numel())?;
        buffers.push(bytes);
    }
    let views = tensors.iter().zip(&buffers).map(|((name, tensor), bytes)| {
        let shape = tensor.size().into_iter().map(|size| size as usize).collect();
        Ok((name, TensorView::new(Dtype::F32, shape, bytes).map_err(malformed)?))
    });
    let framework = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(framework)).map_err(malformed)
}

pub fn from_bytes(bytes: &[u8]) -> Result<NamedTensors> {
    let file = SafeTensors::deserialize(bytes).map_err(malformed)?;
    file.iter().map(|(name, view)| Ok((name.to_owned(), to_tensor(view.data(), view.shape(), view.dtype())?))).collect()
}

/// The tensor called `name`, if it has the expected shape.
pub fn expect<'a>(tensors: &'a NamedTensors, name: &str, shape: &[i64]) -> Result<&'a Tensor> {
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
