//! What a weight file's header says about its tensors, in either file format.

use std::collections::HashMap;
use std::error::Error;
use std::ops::Range;

use safetensors::Dtype;

/// The most bytes that are read as a header, so that a damaged file cannot use up the memory.
pub(super) const LARGEST_HEADER: u64 = 100 << 20;

/// A tensor that has not been read yet.
pub(super) struct StoredTensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Where its values lie in the file. `None` if they are not there as one plain run in row-major order.
    pub bytes: Option<Range<u64>>,
}

/// A file's tensors by name.
pub(super) type Header = HashMap<String, StoredTensor>;

/// Why a header could not be read. The caller adds the file's path.
pub(super) type HeaderError = Box<dyn Error>;
