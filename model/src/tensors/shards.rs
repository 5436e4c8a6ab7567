//! A model's weights on disk, read one tensor at a time.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use tch::Tensor;

use super::{Source, pickle, to_tensor};
use crate::hub::{ModelFolder, PICKLED_WEIGHTS};
use crate::{ModelError, Result};

pub(super) const LARGEST_HEADER: u64 = 100 << 20;

/// Where a tensor lies in its file.
pub(super) struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// `None` if its values are not in row-major order.
    pub bytes: Option<Range<u64>>,
}

pub(super) type Contents = std::result::Result<HashMap<String, Stored>, Box<dyn Error>>;

pub struct Shards {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    tensors: HashMap<String, Stored>,
}

impl Shards {
    pub fn open(folder: &ModelFolder) -> Result<Self> {
        let paths = folder.weight_files()?.into_iter().map(|file| folder.path.join(file));
        let open = |path: PathBuf| Ok((File::open(&path).map_err(|cause| ModelError::file(&path, cause))?, path));
        Self::of_files(&folder.path, paths.map(open).collect::<Result<Vec<_>>>()?)
    }

    /// The paths are only for errors to name.
    pub fn of_files(folder: &Path, files: impl IntoIterator<Item = (File, PathBuf)>) -> Result<Self> {
        let shards = files
            .into_iter()
            .map(|(file, path)| Shard::new(file, &path).map_err(|cause| ModelError::file(&path, cause)));
        Ok(Self { folder: folder.to_owned(), shards: shards.collect::<Result<_>>()? })
    }

    fn find(&self, name: &str) -> Option<(&Shard, &Stored)> {
        self.shards.iter().find_map(|shard| Some((shard, shard.tensors.get(name)?)))
    }

    /// Each file's tensors' names and shapes.
    pub fn contents(&self) -> impl Iterator<Item = BTreeMap<&str, Vec<i64>>> {
        let shape = |stored: &Stored| stored.shape.iter().map(|&size| size as i64).collect();
        self.shards
            .iter()
            .map(move |shard| shard.tensors.iter().map(|(name, stored)| (name.as_str(), shape(stored))).collect())
    }
}

impl Source for Shards {
    fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let missing = || ModelError::file(&self.folder, format!("the weights have no tensor {name}"));
        let (shard, stored) = self.find(name).ok_or_else(missing)?;
        let error = |cause: String| ModelError::file(&shard.path, format!("tensor {name}: {cause}"));
        if !stored.shape.iter().map(|&size| size as i64).eq(shape.iter().copied()) {
            return Err(error(format!("its shape is {:?}, but config.json implies {shape:?}", stored.shape)));
        }
        let place = stored.bytes.clone().ok_or_else(|| error("it is not contiguous: save it as safetensors".into()))?;
        let mut bytes = vec![0; (place.end - place.start) as usize];
        shard.file.read_exact_at(&mut bytes, place.start).map_err(|cause| error(cause.to_string()))?;
        to_tensor(&bytes, &stored.shape, stored.dtype).map_err(|cause| error(cause.to_string()))
    }
}

impl Shard {
    fn new(file: File, path: &Path) -> std::result::Result<Self, Box<dyn Error>> {
        let tensors =
            if path.ends_with(PICKLED_WEIGHTS) { pickle::contents(&file)? } else { safetensors_contents(&file)? };
        let size = file.metadata()?.len();
        if tensors.values().flat_map(|stored| &stored.bytes).any(|place| place.end > size) {
            return Err("the file is truncated".into());
        }
        Ok(Self { path: path.to_owned(), file, tensors })
    }
}

fn safetensors_contents(file: &File) -> Contents {
    let mut length = [0; 8];
    file.read_exact_at(&mut length, 0).map_err(|_| "not a safetensors file")?;
    let length = u64::from_le_bytes(length);
    if length > LARGEST_HEADER.min(file.metadata()?.len() - 8) {
        return Err("not a safetensors file, or truncated".into());
    }
    let mut header = vec![0; length as usize];
    file.read_exact_at(&mut header, 8)?;
    let metadata: Metadata = serde_json::from_slice(&header)?;
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        let [start, end] =
            <[usize; 2]>::from(info.data_offsets).map(|offset| (offset as u64).saturating_add(8 + length));
        (name, Stored { dtype: info.dtype, shape: info.shape.clone(), bytes: Some(start..end) })
    });
    Ok(tensors.collect())
}
