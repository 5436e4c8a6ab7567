//! PPO's critic: what it forecasts, and what it is trained on.

use forage_core::advantage::{explained_variance, gae, whiten};
use forage_core::metrics::mean;
use forage_core::recipe::Recipe;
use forage_model::Result;
use forage_model::tensors::to_vec;
use tch::{Kind, Tensor};

use crate::batch::Batch;
use crate::body::Body;
use crate::dealer::Objective;
use crate::loss;
use crate::pack::MicroBatch;

/// What the critic makes of a batch before training on it. The tensors are columns.
pub(crate) struct Forecast {
    pub advantages: Tensor,
    values: Tensor,
    returns: Tensor,
    pub explained_variance: Option<f64>,
    pub trajectory_advantages: Vec<f64>,
}

/// The value of the state in which each of the micro-batch's targets was drawn.
pub(crate) fn values(critic: &Body, hidden: &Tensor, batch: &MicroBatch) -> Tensor {
    let rows = batch.predictions.iter().flat_map(|each| each.targets.iter().map(|_| each.row));
    let features = critic.decoder.features(&hidden.index_select(0, &critic.decoder.placement.indices(rows)));
    critic.value_head.iter().fold(features.to_kind(Kind::Float), |features, [weight, bias]| features.mv(weight) + bias)
}

impl Forecast {
    /// `log_ratios` is the column log π_old − log π_ref. It is charged to each token, and the reward paid at the last.
    pub fn new(recipe: &Recipe, batch: &Batch, values: Tensor, log_ratios: &Tensor) -> Result<Self> {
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
        Ok(Self {
            trajectory_advantages: means.map(|mean| mean.filter(|mean| mean.is_finite()).unwrap_or_default()).collect(),
            advantages: column(&advantages),
            returns: column(&returns),
            values,
            explained_variance,
        })
    }
}

pub(crate) struct ValueObjective<'a> {
    pub forecast: &'a Forecast,
    pub clip: f64,
    /// In the whole mini-batch.
    pub tokens: usize,
    pub loss: Tensor,
}

impl Objective for ValueObjective<'_> {
    fn gradient(&mut self, critic: &Body, hidden: &Tensor, batch: &MicroBatch, _: &mut dyn FnMut()) -> Tensor {
        let index = critic.decoder.placement.indices(batch.targets().map(|target| target.index));
        let [old, returns] =
            [&self.forecast.values, &self.forecast.returns].map(|column| column.index_select(0, &index));
        let hidden = hidden.detach().set_requires_grad(true);
        let errors = loss::clipped_value_error(&values(critic, &hidden, batch), &old, &returns, self.clip);
        let loss = errors.sum(Kind::Float) / self.tokens as f64;
        loss.backward();
        self.loss += loss.detach();
        hidden.grad()
    }
}
