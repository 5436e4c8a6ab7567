//! A model as the learner runs it: a decoder that is trained itself, or a frozen one with an adapter.

use std::collections::BTreeSet;

use forage_core::recipe::Recipe;
use forage_core::seed::Seed;
use forage_model::Result;
use forage_model::decoder::{Adapter, Decoder, Pass};
use forage_model::placement::Placement;
use forage_model::tensors::Unit;
use tch::{Kind, Tensor};

use crate::pack::MicroBatch;

pub struct Body {
    pub decoder: Decoder,
    pub adapter: Option<Adapter>,
    /// A critic's weight and bias.
    pub value_head: Option<[Tensor; 2]>,
}

impl Body {
    pub fn new(decoder: Decoder, adapter: Option<Adapter>) -> Self {
        Self { decoder, adapter, value_head: None }
    }

    /// It starts out equal to `base`.
    pub(crate) fn policy(recipe: &Recipe, base: &Decoder, placement: Placement) -> Result<Self> {
        Self::untrained(recipe, base, placement, "lora", true)
    }

    /// It starts by forecasting 0 everywhere.
    pub(crate) fn critic(recipe: &Recipe, base: &Decoder, placement: Placement) -> Result<Self> {
        let head = [base.config.hidden, 1].map(|size| Tensor::zeros(size, (Kind::Float, placement.device)));
        Ok(Self { value_head: Some(head), ..Self::untrained(recipe, base, placement, "critic", false)? })
    }

    fn untrained(recipe: &Recipe, base: &Decoder, placement: Placement, role: &str, with_head: bool) -> Result<Self> {
        if recipe.tunes_fully() {
            return Ok(Self::new(base.copy(placement.with_cpu_kernel(false), with_head)?, None));
        }
        let adapter = Adapter::new(&base.config, placement, &recipe.lora, Seed::new(recipe.seed).with(role))?;
        Ok(Self::new(base.share(), Some(adapter)))
    }

    /// A policy's weights as they are now, which training will not change.
    pub(crate) fn copy(&self, recipe: &Recipe, placement: Placement) -> Result<Self> {
        let Some(adapter) = &self.adapter else {
            return Ok(Self::new(self.decoder.copy(placement.with_cpu_kernel(false), true)?, None));
        };
        let adapter = Adapter::from_tensors(&self.decoder.config, placement, &recipe.lora, adapter.tensors())?;
        Ok(Self::new(self.decoder.share(), Some(adapter)))
    }

    /// What training changes. The layers come first.
    pub(crate) fn units(&self) -> Vec<Unit> {
        let mut units: Vec<Unit> = match &self.adapter {
            Some(adapter) => adapter.units().collect(),
            None => self.decoder.units().collect(),
        };
        let names = ["value_head.weight", "value_head.bias"].map(String::from);
        let head = self.value_head.as_ref().map(|head| head.each_ref().map(Tensor::shallow_clone));
        units.extend(head.map(|head| Unit::of(names.into_iter().zip(head))));
        units
    }

    pub(crate) fn pass(&self, batch: &MicroBatch) -> Pass<'static> {
        let rows: BTreeSet<usize> = batch.predictions.iter().map(|prediction| prediction.row).collect();
        self.decoder.pass(&batch.segments).read_at(self.decoder.placement.indices(rows))
    }

    pub(crate) fn layer(&self, index: usize, hidden: &Tensor, pass: &Pass) -> Tensor {
        self.decoder.layer(index, hidden, self.adapter.as_ref().map(|adapter| adapter.layer(index)).as_ref(), pass)
    }

    /// The last layer's output at the rows that predict, with no gradient.
    pub fn forward(&self, batch: &MicroBatch) -> Tensor {
        let lora = self.adapter.as_ref().map(Adapter::frozen);
        self.decoder.forward(&batch.tokens, lora.as_deref(), &self.pass(batch))
    }
}
