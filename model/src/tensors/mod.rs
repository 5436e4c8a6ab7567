//! Named tensors, read from a model's files or passed around as safetensors bytes.

mod convert;
mod named;
mod pickle;
mod random;
mod shards;
mod source;
mod stored;
mod unit;
mod unpickler;

pub use self::convert::to_vec;
pub use self::named::{NamedTensors, from_bytes, to_bytes, to_bytes_as};
pub(crate) use self::random::RandomWeights;
pub use self::shards::Shards;
pub use self::source::Source;
pub use self::unit::{Shapes, Unit};
