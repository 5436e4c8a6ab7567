//! Gathers many small tables on the host, so that they reach the device in one copy that nothing waits for.

use tch::{Device, Kind, Tensor};

use crate::shim;

/// The GPU's kernels assume that every tensor starts at a multiple of 16 bytes.
const ALIGNMENT: usize = 16 / size_of::<i32>();

#[derive(Default)]
pub(crate) struct Staging {
    values: Vec<i32>,
}

/// Where one table lies in a [`Staging`].
#[derive(Clone, Copy)]
pub(crate) struct Table {
    start: usize,
    length: usize,
    kind: Kind,
}

impl Staging {
    pub fn with_capacity(values: usize) -> Self {
        Self { values: Vec::with_capacity(values) }
    }

    pub fn integers(&mut self, values: impl IntoIterator<Item = i32>) -> Table {
        let start = self.values.len();
        self.values.extend(values);
        let length = self.values.len() - start;
        self.values.resize(self.values.len().next_multiple_of(ALIGNMENT), 0);
        Table { start, length, kind: Kind::Int }
    }

    pub fn floats(&mut self, values: impl IntoIterator<Item = f32>) -> Table {
        let bits = values.into_iter().map(|value| value.to_bits() as i32);
        Table { kind: Kind::Float, ..self.integers(bits) }
    }

    /// How many 32-bit values a buffer must hold.
    pub fn length(&self) -> i64 {
        self.values.len() as i64
    }

    /// Returns a new buffer with all the tables.
    pub fn upload(&self, device: Device) -> Tensor {
        let buffer = Tensor::empty(self.length(), (Kind::Int, device));
        self.upload_into(&buffer);
        buffer
    }

    pub fn upload_into(&self, buffer: &Tensor) {
        shim::upload(&self.values, buffer);
    }
}

impl Table {
    /// A view of this table in a buffer that its staging was uploaded to.
    pub fn in_buffer(self, buffer: &Tensor) -> Tensor {
        buffer.narrow(0, self.start as i64, self.length as i64).view_dtype(self.kind)
    }
}
