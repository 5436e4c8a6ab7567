//! Random weights, for measuring a model whose real weights are not at hand. Every process makes the same ones.

use forage_core::seed::Seed;
use rand::Rng;
use tch::{Device, Kind, Tensor};

use super::Source;
use crate::Result;

/// Drawing billions of values would take minutes, so this many are drawn and then repeated. It is a prime, so that the
/// rows of a matrix differ.
const PERIOD: i64 = 1_000_003;
/// Values that are uniform within this bound have the usual standard deviation of 0.02.
const BOUND: f32 = 0.035;

pub(crate) struct RandomWeights {
    /// One period of values.
    values: Tensor,
    norm_weight: f64,
}

impl RandomWeights {
    /// Norms are not random: each of their weights is `norm_weight`.
    pub fn new(norm_weight: f64) -> Self {
        let mut rng = Seed::new(0).rng();
        let values: Vec<f32> = (0..PERIOD).map(|_| rng.random_range(-BOUND..BOUND)).collect();
        Self { values: Tensor::from_slice(&values).to_kind(Kind::BFloat16), norm_weight }
    }
}

impl Source for RandomWeights {
    /// Nothing is stored, though any name can be read.
    fn has(&self, _: &str) -> bool {
        false
    }

    fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        if name.contains("norm") {
            return Ok(Tensor::f_full(shape, self.norm_weight, (Kind::BFloat16, Device::Cpu))?);
        }
        let count: i64 = shape.iter().product();
        // The name decides where in the period a tensor starts, so that tensors of one shape differ.
        let shift = Seed::new(0).with(name).rng().random_range(0..PERIOD);
        let repeated = self.values.roll(shift, 0).f_repeat(count / PERIOD + 1)?;
        Ok(repeated.narrow(0, 0, count).view(shape).copy())
    }
}
