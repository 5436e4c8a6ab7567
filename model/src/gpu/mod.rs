//! Runs the named operations on a GPU, with the kernels of `model/kernels`, once they have passed a check on it.

mod catalog;
mod checked;
mod cuda;
mod exercise;
mod startup;

pub use self::catalog::{Catalog, EncodedLaunch, KernelSpec};
pub use self::checked::Finding;
pub use self::startup::{Workload, admit, check_backend, check_kernels, choose_placement};
