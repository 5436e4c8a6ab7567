//! A model in training. Every rank computes with all of its weights, and holds one part of their f32 master copy,
//! gradient and optimizer state. Nearly every method is a collective.

use forage_model::Result;
use forage_model::ranks::Ranks;
use forage_model::shim::take_gradient;
use forage_model::tensors::{NamedTensors, Source, Unit};
use forage_model::thread::guarded;
use tch::{Device, Kind, Tensor};

use crate::body::Body;
use crate::optimizer::{Shard, StepSettings};
use crate::pack::MicroBatch;
use crate::passes::Tape;

/// What a checkpoint puts before a weight's name, for each of [`Shard::state`].
const STATE: [&str; 3] = ["", "optimizer.first_moment.", "optimizer.second_moment."];
const STEPS: &str = "optimizer.steps";

pub struct Trainee {
    pub body: Body,
    ranks: Ranks,
    units: Vec<Sharded>,
    steps: i32,
}

struct Sharded {
    unit: Unit,
    shard: Shard,
    /// This rank's gradient of the whole unit, until it is reduced.
    unreduced: Option<Tensor>,
}

/// This rank's part of a vector, which is padded with zeros until the ranks divide it.
fn own_part(whole: &Tensor, ranks: &Ranks) -> Tensor {
    let length = whole.numel().div_ceil(ranks.size()) as i64;
    let start = ranks.rank() as i64 * length;
    let part = whole.slice(0, start, start + length, 1).to_kind(Kind::Float);
    Tensor::cat(&[&part, &part.new_zeros(length - part.size()[0], (Kind::Float, part.device()))], 0)
}

/// Gives every rank the f32 values that only the first can read.
pub(crate) fn fetch(ranks: &Ranks, unit: &Unit, source: &dyn Source, prefix: &str) -> Result<Tensor> {
    let room = || Ok(Tensor::f_empty(unit.size(), (Kind::Float, unit.device()))?);
    Ok(ranks.broadcast(ranks.agree(if ranks.is_first() { unit.read(source, prefix) } else { room() })?))
}

pub(crate) fn fetch_number(ranks: &Ranks, source: &dyn Source, name: &str) -> Result<i32> {
    let unit = Unit::of([(name.to_owned(), Tensor::from_slice(&[0.0_f32]))]);
    Ok(fetch(ranks, &unit, source, "")?.double_value(&[0]) as i32)
}

impl Sharded {
    /// Moves the leaves' gradients, which may be bf16, into an f32 sum.
    fn collect(&mut self, ranks: &Ranks) -> &Tensor {
        let own = &self.shard.gradient;
        let whole = || Tensor::zeros((own.numel() * ranks.size()) as i64, (Kind::Float, own.device()));
        let sum = if ranks.size() == 1 { own } else { self.unreduced.get_or_insert_with(whole) };
        for (leaf, mut part) in self.unit.leaves.iter().zip(self.unit.parts(sum)) {
            take_gradient(leaf).into_iter().for_each(|gradient| part += gradient);
        }
        sum
    }

    fn reduce(&mut self, ranks: &Ranks) {
        let part = ranks.reduce_scatter(self.collect(ranks));
        if self.unreduced.take().is_some() {
            self.shard.gradient += part;
        }
    }
}

impl Trainee {
    pub(crate) fn new(body: Body, ranks: Ranks) -> Self {
        let shard = |unit: Unit| {
            unit.leaves.iter().for_each(|leaf| drop(leaf.set_requires_grad(true)));
            Sharded { shard: Shard::new(own_part(&unit.flat(), &ranks)), unit, unreduced: None }
        };
        Self { units: body.units().into_iter().map(shard).collect(), body, ranks, steps: 0 }
    }

    /// The weights that it computes with.
    pub fn weights(&self) -> NamedTensors {
        self.units.iter().flat_map(|each| each.unit.named(&each.unit.flat())).collect()
    }

    pub fn gradients(&self) -> NamedTensors {
        self.units.iter().flat_map(|each| each.unit.named(&self.ranks.all_gather(&each.shard.gradient))).collect()
    }

    /// How many values of master weights and moments this rank holds.
    pub fn state_size(&self) -> usize {
        self.units.iter().flat_map(|each| &each.shard.state).map(Tensor::numel).sum()
    }

    pub(crate) fn move_to(&mut self, device: Device) {
        for Sharded { unit, shard, .. } in &mut self.units {
            unit.move_to(device);
            shard.move_to(device);
        }
    }

    pub(crate) fn clear_gradient(&mut self) {
        self.units.iter_mut().for_each(|each| drop(each.shard.gradient.zero_()));
    }

    /// Adds each rank's micro-batch to the gradient. A rank that has none, or fails, still takes part in each reduction.
    ///
    /// `head` turns the last layer's output into the loss's gradient there. Between its backward passes it should call
    /// its last argument, so that they add up in f32.
    pub(crate) fn learn(
        &mut self,
        batch: Option<&MicroBatch>,
        activation_bytes: usize,
        head: impl FnOnce(&Body, &Tensor, &MicroBatch, &mut dyn FnMut()) -> Tensor,
    ) -> Result<()> {
        let Self { body, ranks, units, .. } = self;
        let (layers, outer) = units.split_at_mut(body.decoder.config.layers);
        let mut unreduced = layers.len();
        let outcome = guarded(|| {
            let Some(batch) = batch else { return Ok(()) };
            let tape = Tape::forward(body, batch, activation_bytes);
            let upstream = head(body, &tape.output, batch, &mut || {
                let reached = outer.iter_mut().filter(|each| each.unit.leaves[0].grad().defined());
                reached.for_each(|each| _ = each.collect(ranks));
            });
            tape.backward(upstream, || {
                layers[unreduced - 1].reduce(ranks);
                unreduced -= 1;
            });
            Ok(())
        });
        layers[..unreduced].iter_mut().rev().chain(outer).for_each(|each| each.reduce(ranks));
        outcome
    }

    /// Applies the gradient. Returns its norm before clipping, or `None` if it was not finite, and then nothing changes.
    pub(crate) fn step(&mut self, settings: StepSettings) -> Option<f64> {
        let squares: Vec<Tensor> =
            self.units.iter().map(|each| each.shard.gradient.square().sum(Kind::Float)).collect();
        let squares = Tensor::stack(&squares, 0).sum_dim_intlist(0, true, Kind::Double);
        let norm = Some(self.ranks.sum(squares).double_value(&[0]).sqrt()).filter(|norm| norm.is_finite())?;
        self.steps += 1;
        for Sharded { unit, shard, .. } in &mut self.units {
            shard.step(self.steps, settings, (settings.max_grad_norm / (norm + 1e-6)).min(1.0));
            unit.assign(&self.ranks.all_gather(&shard.state[0].to_kind(unit.kind())));
        }
        Some(norm)
    }

    pub(crate) fn reset_optimizer(&mut self) {
        self.units.iter_mut().flat_map(|each| &mut each.shard.state[1..]).for_each(|moment| drop(moment.zero_()));
        self.steps = 0;
    }

    /// Gives `save` the whole state a little at a time, in a form that does not depend on the number of ranks.
    pub(crate) fn save(&self, prefix: &str, save: &mut dyn FnMut(NamedTensors)) {
        for Sharded { unit, shard, .. } in &self.units {
            for (kind, own) in STATE.iter().zip(&shard.state) {
                let whole = unit.named(&self.ranks.all_gather(own));
                save(whole.into_iter().map(|(name, tensor)| (format!("{prefix}{kind}{name}"), tensor)).collect());
            }
        }
        save([(format!("{prefix}{STEPS}"), Tensor::from_slice(&[self.steps as f32]))].into());
    }

    pub(crate) fn is_saved_in(source: &dyn Source, prefix: &str) -> bool {
        source.has(&format!("{prefix}{STEPS}"))
    }

    /// Only the first rank's `source` is read. Without `with_optimizer`, that starts afresh.
    pub(crate) fn load(&mut self, source: &dyn Source, prefix: &str, with_optimizer: bool) -> Result<()> {
        self.reset_optimizer();
        for Sharded { unit, shard, .. } in &mut self.units {
            for (kind, own) in STATE.iter().zip(&mut shard.state).take(if with_optimizer { STATE.len() } else { 1 }) {
                let whole = fetch(&self.ranks, unit, source, &format!("{prefix}{kind}"))?;
                if kind.is_empty() {
                    unit.assign(&whole);
                }
                *own = own_part(&whole, &self.ranks);
            }
        }
        if with_optimizer {
            self.steps = fetch_number(&self.ranks, source, &format!("{prefix}{STEPS}"))?;
        }
        Ok(())
    }
}
