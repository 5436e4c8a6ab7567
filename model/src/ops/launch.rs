//! The launch of a GPU kernel, as data. Making one needs no GPU.

use tch::Tensor;

pub struct Launch {
    /// Its name in `model/kernels/variants.py`.
    pub kernel: String,
    /// How many programs run along each axis.
    pub grid: [i64; 3],
    /// Each with the name of its parameter, in the kernel's order.
    pub arguments: Vec<(&'static str, Argument)>,
}

pub enum Argument {
    Tensor(Tensor),
    Int(i64),
    Float(f64),
}

impl Launch {
    /// Axes that `grid` leaves out have one program.
    pub(super) fn new(kernel: impl Into<String>, grid: &[i64]) -> Self {
        let grid = std::array::from_fn(|axis| grid.get(axis).copied().unwrap_or(1));
        Self { kernel: kernel.into(), grid, arguments: Vec::new() }
    }

    pub(super) fn tensor(self, name: &'static str, tensor: &Tensor) -> Self {
        self.argument(name, Argument::Tensor(tensor.shallow_clone()))
    }

    pub(super) fn int(self, name: &'static str, value: i64) -> Self {
        self.argument(name, Argument::Int(value))
    }

    pub(super) fn float(self, name: &'static str, value: f64) -> Self {
        self.argument(name, Argument::Float(value))
    }

    fn argument(mut self, name: &'static str, argument: Argument) -> Self {
        self.arguments.push((name, argument));
        self
    }
}

/// How many blocks it takes to cover `size` values.
pub(super) fn block_count(size: i64, block: i64) -> i64 {
    (size + block - 1) / block
}

/// The sizes of a matrix.
pub(super) fn rows_and_columns(matrix: &Tensor) -> (i64, i64) {
    let size = matrix.size();
    (size[0], size[1])
}
