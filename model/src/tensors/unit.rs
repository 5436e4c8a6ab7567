//! Weights that are trained, sharded and published together, such as one layer's.

use tch::{Device, Kind, Tensor};

use super::{NamedTensors, Source};
use crate::Result;

pub type Shapes = Vec<(String, Vec<i64>)>;

/// Flattened and joined, `shapes` and `leaves` give the same sequence of values, though a leaf may fuse several tensors.
pub struct Unit {
    /// As a checkpoint names them.
    pub shapes: Shapes,
    /// As the forward pass uses them.
    pub leaves: Vec<Tensor>,
}

impl Unit {
    pub fn of(tensors: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        let (shapes, leaves) = tensors.into_iter().map(|(name, tensor)| ((name, tensor.size()), tensor)).unzip();
        Self { shapes, leaves }
    }

    pub fn size(&self) -> i64 {
        self.leaves.iter().map(|leaf| leaf.numel() as i64).sum()
    }

    pub fn kind(&self) -> Kind {
        self.leaves[0].kind()
    }

    pub fn device(&self) -> Device {
        self.leaves[0].device()
    }

    /// A copy of the values.
    pub fn flat(&self) -> Tensor {
        Tensor::cat(&self.leaves.iter().map(|leaf| leaf.detach().reshape(-1)).collect::<Vec<_>>(), 0)
    }

    /// For each leaf, its part of `flat`, which may go on past them.
    pub fn parts(&self, flat: &Tensor) -> Vec<Tensor> {
        cut(flat, self.leaves.iter().map(Tensor::size))
    }

    pub fn named(&self, flat: &Tensor) -> NamedTensors {
        let parts = cut(flat, self.shapes.iter().map(|(_, shape)| shape.clone()));
        self.shapes.iter().map(|(name, _)| name.clone()).zip(parts).collect()
    }

    /// The leaves themselves, by their tensors' names.
    pub fn views(&self) -> NamedTensors {
        let (mut shapes, mut views) = (self.shapes.iter(), NamedTensors::new());
        for leaf in &self.leaves {
            let mut row = 0;
            while row < leaf.size()[0]
                && let Some((name, shape)) = shapes.next()
            {
                views.insert(name.clone(), leaf.detach().narrow(0, row, shape[0]));
                row += shape[0];
            }
        }
        views
    }

    pub fn assign(&self, flat: &Tensor) {
        self.leaves.iter().zip(self.parts(flat)).for_each(|(leaf, part)| leaf.detach().copy_(&part));
    }

    /// Reads the tensors whose names have this prefix, as one f32 vector.
    pub fn read(&self, source: &dyn Source, prefix: &str) -> Result<Tensor> {
        let read = |(name, shape): &(String, Vec<i64>)| {
            Ok(source.read(&format!("{prefix}{name}"), shape)?.to_device(self.device()).to_kind(Kind::Float).view(-1))
        };
        Ok(Tensor::f_cat(&self.shapes.iter().map(read).collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// In place, so that the model which holds the leaves moves with them.
    pub fn move_to(&self, device: Device) {
        self.leaves.iter().for_each(|leaf| leaf.shallow_clone().set_data(&leaf.detach().to_device(device)));
    }
}

fn cut(flat: &Tensor, shapes: impl Iterator<Item = Vec<i64>>) -> Vec<Tensor> {
    let mut end = 0;
    let next = |shape: Vec<i64>| {
        let size: i64 = shape.iter().product();
        end += size;
        flat.narrow(0, end - size, size).view(&shape[..])
    };
    shapes.map(next).collect()
}
