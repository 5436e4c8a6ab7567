//! PPO's critic: an adapter of its own over the policy's frozen base, and a scalar head.

use forage_core::advantage::{explained_variance, gae, whiten};
use forage_core::metrics::mean;
use forage_core::recipe::Recipe;
use forage_core::seed::Seed;
use forage_model::Result;
use forage_model::decoder::{Adapter, Decoder};
use forage_model::tensors::{NamedTensors, expect, to_vec};
use tch::{Kind, Tensor};

use crate::batch::{Batch, count_targets};
use crate::optimizer::{AdamW, StepSettings};
use crate::pack::MicroBatch;
use crate::{loss, passes};

const WEIGHT: &str = "value_head.weight";
const BIAS: &str = "value_head.bias";

pub(crate) struct Critic {
    adapter: Adapter,
    /// The adapter's tensors, and the head's.
    pub parameters: NamedTensors,
    optimizer: AdamW,
}

/// What the critic makes of a batch before training on it. The tensors are columns.
pub(crate) struct Forecast {
    pub advantages: Tensor,
    values: Tensor,
    returns: Tensor,
    pub explained_variance: Option<f64>,
    pub trajectory_advantages: Vec<f64>,
}

impl Critic {
    /// It starts by forecasting 0 everywhere.
    pub fn new(recipe: &Recipe, decoder: &Decoder) -> Result<Self> {
        let seed = Seed::new(recipe.seed).with("critic");
        let adapter = Adapter::new(&decoder.config, decoder.placement, &recipe.lora, seed)?;
        Self::assemble(adapter, decoder, |_, size| Ok(Tensor::zeros(size, tch::kind::FLOAT_CPU)))
    }

    /// With no optimizer state.
    pub fn from_weights(recipe: &Recipe, decoder: &Decoder, stored: &NamedTensors) -> Result<Self> {
        let adapter = Adapter::from_tensors(&decoder.config, decoder.placement, &recipe.lora, stored)?;
        Self::assemble(adapter, decoder, |name, size| Ok(expect(stored, name, &[size])?.copy()))
    }

    pub fn from_state(recipe: &Recipe, decoder: &Decoder, stored: &NamedTensors) -> Result<Self> {
        let critic = Self::from_weights(recipe, decoder, stored)?;
        Ok(Self { optimizer: AdamW::from_state(&critic.parameters, stored)?, ..critic })
    }

    fn assemble(adapter: Adapter, decoder: &Decoder, head: impl Fn(&str, i64) -> Result<Tensor>) -> Result<Self> {
        let mut parameters: NamedTensors =
            adapter.tensors().iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect();
        for (name, size) in [(WEIGHT, decoder.config.hidden), (BIAS, 1)] {
            let tensor = head(name, size)?.to_kind(Kind::Float).to_device(decoder.placement.device);
            parameters.insert(name.to_owned(), tensor.set_requires_grad(true));
        }
        Ok(Self { adapter, optimizer: AdamW::new(&parameters), parameters })
    }

    pub fn state(&self) -> NamedTensors {
        self.optimizer.state(&self.parameters)
    }

    /// The value of the state in which each of the micro-batch's targets was drawn.
    fn values(&self, decoder: &Decoder, hidden: &Tensor, micro_batch: &MicroBatch) -> Tensor {
        let rows = micro_batch.predictions.iter().flat_map(|each| each.targets.iter().map(|_| each.row));
        let features = decoder.features(&hidden.index_select(0, &decoder.placement.indices(rows)));
        features.to_kind(Kind::Float).mv(&self.parameters[WEIGHT]) + &self.parameters[BIAS]
    }

    /// `log_ratios` is the column log π_old − log π_ref. It is charged to each token, and the reward paid at the last.
    pub fn forecast(&self, recipe: &Recipe, decoder: &Decoder, batch: &Batch, log_ratios: &Tensor) -> Result<Forecast> {
        let (_no_grad, lora) = (tch::no_grad_guard(), self.adapter.frozen());
        let values = batch.compute(|each| self.values(decoder, &passes::forward(decoder, Some(&lora), each), each));
        let on_host = |column: &Tensor| to_vec(column).map(|values| values.into_iter().map(f64::from).collect());
        let (forecasts, mut rewards): (Vec<f64>, Vec<f64>) =
            (on_host(&values)?, on_host(&(log_ratios * -recipe.train.kl))?);

        let mut errors = Vec::new();
        for member in &batch.members {
            let rewards = &mut rewards[member.targets.clone()];
            rewards.last_mut().into_iter().for_each(|last| *last += member.reward);
            errors.extend(gae(rewards, &forecasts[member.targets.clone()], &recipe.ppo));
        }
        let returns: Vec<f64> = errors.iter().zip(&forecasts).map(|(error, value)| error + value).collect();
        let explained_variance = explained_variance(&returns, &errors);
        let advantages = if recipe.ppo.whiten { whiten(&errors) } else { errors };
        let means = batch.members.iter().map(|member| mean(advantages[member.targets.clone()].iter().copied()));
        let column = |values: &[f64]| batch.placement.floats(values.iter().map(|&value| value as f32));
        Ok(Forecast {
            trajectory_advantages: means.map(|mean| mean.filter(|mean| mean.is_finite()).unwrap_or_default()).collect(),
            advantages: column(&advantages),
            returns: column(&returns),
            values,
            explained_variance,
        })
    }

    /// Adds a mini-batch's gradient to the critic's, and returns its loss.
    pub fn accumulate(
        &self,
        recipe: &Recipe,
        decoder: &Decoder,
        mini_batch: &[MicroBatch],
        forecast: &Forecast,
    ) -> f64 {
        let (tokens, mut total) = (count_targets(mini_batch) as f64, decoder.placement.floats([0.0]));
        for micro_batch in mini_batch {
            let index = decoder.placement.indices(micro_batch.targets().map(|target| target.index));
            let [old, returns] = [&forecast.values, &forecast.returns].map(|column| column.index_select(0, &index));
            passes::backward(decoder, &self.adapter, micro_batch, recipe.learner.activations_mb << 20, |hidden| {
                let hidden = hidden.detach().set_requires_grad(true);
                let values = self.values(decoder, &hidden, micro_batch);
                let loss =
                    loss::clipped_value_error(&values, &old, &returns, recipe.ppo.value_clip).sum(Kind::Float) / tokens;
                loss.backward();
                total += loss.detach();
                hidden.grad()
            });
        }
        total.double_value(&[0])
    }

    /// Returns whether the gradient was finite, and so was applied.
    pub fn step(&mut self, settings: StepSettings) -> bool {
        self.optimizer.step(&self.parameters, settings).is_some()
    }
}
