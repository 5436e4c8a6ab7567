//! Finds the tensors in a file from `torch.save`, which is a zip of raw storages and a pickle that describes them.
//!
//! libtorch has a loader of its own, but it refuses a state dict, because that is an `OrderedDict`.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;

use safetensors::Dtype;
use zip::{CompressionMethod, ZipArchive};

use super::stored::{Header, HeaderError, LARGEST_HEADER, StoredTensor};
use super::unpickler::{Object, find_tensors};

pub(super) fn read_header(file: &File) -> Result<Header, HeaderError> {
    let unreadable = "not a checkpoint of PyTorch 1.6 or later, or truncated";
    let mut archive = ZipArchive::new(file).map_err(|_| unreadable)?;
    // Everything in the archive lies in one folder, which can have any name.
    let folder = archive.file_names().find_map(|name| name.strip_suffix("data.pkl")).ok_or(unreadable)?.to_owned();
    let mut pickle = Vec::new();
    archive.by_name(&format!("{folder}data.pkl"))?.take(LARGEST_HEADER).read_to_end(&mut pickle)?;

    let mut tensors = Header::new();
    for tensor in find_tensors(&pickle).ok_or("its pickle is not a plain state dict")? {
        // This skips integer buffers, such as BERT's position ids. No model here reads them.
        let Some(view) = StorageView::new(&tensor.arguments) else { continue };
        let storage = archive.by_name(&format!("{folder}data/{}", view.storage_key))?;
        let is_uncompressed = storage.compression() == CompressionMethod::Stored;
        let bytes = match view.bytes_in_storage() {
            Some(range) if range.end <= storage.size() && is_uncompressed => {
                let storage_start = storage.data_start();
                Some(storage_start.saturating_add(range.start)..storage_start.saturating_add(range.end))
            }
            _ => None,
        };
        let shape = view.shape.iter().map(|&size| size as usize).collect();
        tensors.insert(tensor.name.to_string(), StoredTensor { dtype: view.dtype, shape, bytes });
    }
    Ok(tensors)
}

/// A tensor as a view of a storage. The offset and the strides are counted in values.
struct StorageView {
    dtype: Dtype,
    /// The name of the storage's file in the archive.
    storage_key: Rc<str>,
    offset: u64,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

impl StorageView {
    /// Reads the arguments of `torch._utils._rebuild_tensor_v2`. Returns `None` unless they describe a float tensor.
    fn new(arguments: &[Object]) -> Option<Self> {
        use Object::{Number, Text, Tuple};
        let [Tuple(storage), Number(offset), Tuple(shape), Tuple(strides), ..] = arguments else {
            return None;
        };
        let [_, Text(storage_class), Text(storage_key), ..] = &storage.items[..] else {
            return None;
        };
        let dtype = match &**storage_class {
            "FloatStorage" => Dtype::F32,
            "HalfStorage" => Dtype::F16,
            "BFloat16Storage" => Dtype::BF16,
            _ => return None,
        };
        Some(Self {
            dtype,
            storage_key: storage_key.clone(),
            offset: *offset,
            shape: shape.numbers()?,
            strides: strides.numbers()?,
        })
    }

    /// The tensor's part of its storage. Returns `None` if the tensor is not contiguous, or if a size overflows.
    fn bytes_in_storage(&self) -> Option<Range<u64>> {
        let mut count: u64 = 1;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if size != 1 && stride != count {
                return None;
            }
            count = count.checked_mul(size)?;
        }
        let bytes_per_value = self.dtype.bitsize() as u64 / 8;
        let start = self.offset.checked_mul(bytes_per_value)?;
        let end = self.offset.checked_add(count)?.checked_mul(bytes_per_value)?;
        Some(start..end)
    }
}
