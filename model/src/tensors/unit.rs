//! Weights that are trained, sharded and published together, such as one layer's. FSDP calls this a unit too.

use tch::{Device, Kind, Tensor};

use super::{NamedTensors, Source};
use crate::Result;

/// The names and shapes of some tensors, in order.
pub type Shapes = Vec<(String, Vec<i64>)>;

/// One flat sequence of values, cut up in two ways: as a checkpoint stores it, and as the forward pass uses it.
///
/// The two differ where the forward pass fuses tensors. For example, a checkpoint's query, key and value projections
/// may be three entries of `shapes`, and one of `leaves`.
pub struct Unit {
    /// The tensors as a checkpoint names them.
    pub shapes: Shapes,
    /// The tensors that the forward pass uses, which are the leaves of the autograd graph.
    pub leaves: Vec<Tensor>,
}

impl Unit {
    /// A unit in which nothing is fused: each named tensor is a leaf.
    pub fn of(tensors: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        let mut unit = Self { shapes: Vec::new(), leaves: Vec::new() };
        for (name, tensor) in tensors {
            unit.shapes.push((name, tensor.size()));
            unit.leaves.push(tensor);
        }
        unit
    }

    /// The number of values.
    pub fn size(&self) -> i64 {
        self.leaves.iter().map(|leaf| leaf.numel() as i64).sum()
    }

    /// The precision of the leaves.
    pub fn kind(&self) -> Kind {
        self.leaves[0].kind()
    }

    /// The device that holds the leaves.
    pub fn device(&self) -> Device {
        self.leaves[0].device()
    }

    /// A copy of all the values as one vector.
    pub fn flat(&self) -> Tensor {
        let flat_leaves: Vec<Tensor> = self.leaves.iter().map(|leaf| leaf.detach().reshape(-1)).collect();
        Tensor::cat(&flat_leaves, 0)
    }

    /// Views of `flat` in the shapes of the leaves. `flat` may have padding at its end.
    pub fn parts(&self, flat: &Tensor) -> Vec<Tensor> {
        split_into_shapes(flat, self.leaves.iter().map(Tensor::size))
    }

    /// Views of `flat` under a checkpoint's names and shapes. `flat` may have padding at its end.
    pub fn named(&self, flat: &Tensor) -> NamedTensors {
        let names = self.shapes.iter().map(|(name, _)| name.clone());
        let shapes = self.shapes.iter().map(|(_, shape)| shape.clone());
        names.zip(split_into_shapes(flat, shapes)).collect()
    }

    /// Views of the leaves under a checkpoint's names. A fused leaf is split along its first axis.
    pub fn views(&self) -> NamedTensors {
        let mut views = NamedTensors::new();
        let mut shapes = self.shapes.iter();
        for leaf in &self.leaves {
            let mut row = 0;
            while row < leaf.size()[0] {
                let Some((name, shape)) = shapes.next() else { break };
                views.insert(name.clone(), leaf.detach().narrow(0, row, shape[0]));
                row += shape[0];
            }
        }
        views
    }

    /// Overwrites the leaves with the values of `flat`.
    pub fn assign(&self, flat: &Tensor) {
        for (leaf, part) in self.leaves.iter().zip(self.parts(flat)) {
            leaf.detach().copy_(&part);
        }
    }

    /// Reads this unit's tensors as one f32 vector on its device. In `source`, each name has `prefix` before it.
    pub fn read(&self, source: &dyn Source, prefix: &str) -> Result<Tensor> {
        let mut parts = Vec::new();
        for (name, shape) in &self.shapes {
            let stored = source.read(&format!("{prefix}{name}"), shape)?;
            parts.push(stored.to_device(self.device()).to_kind(Kind::Float).view(-1));
        }
        Ok(Tensor::f_cat(&parts, 0)?)
    }

    /// Moves the leaves in place, so that the model which holds them moves too.
    pub fn move_to(&self, device: Device) {
        for leaf in &self.leaves {
            leaf.shallow_clone().set_data(&leaf.detach().to_device(device));
        }
    }
}

/// Consecutive views of a vector, one in each shape.
fn split_into_shapes(flat: &Tensor, shapes: impl Iterator<Item = Vec<i64>>) -> Vec<Tensor> {
    let mut views = Vec::new();
    let mut start = 0;
    for shape in shapes {
        let length: i64 = shape.iter().product();
        views.push(flat.narrow(0, start, length).view(&shape[..]));
        start += length;
    }
    views
}
