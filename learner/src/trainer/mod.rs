//! The one update loop. Supervised learning, GRPO and PPO differ only in each token's advantage and loss.
//!
//! Every rank has a trainer, and calls the same methods with the same groups.

mod state;

use std::sync::Arc;
use std::time::Instant;

use forage_core::recipe::{Algorithm, Recipe};
use forage_core::task::UpdateStats;
use forage_core::trajectory::Group;
use forage_model::Result;
use forage_model::decoder::Decoder;
use forage_model::gpu::{self, Workload};
use forage_model::placement::Placement;
use forage_model::ranks::Ranks;
use tch::{Device, Tensor};

use crate::Trainee;
use crate::batch::{Batch, count_targets};
use crate::body::Body;
use crate::critic::{self, Forecast, ValueObjective};
use crate::dealer::Dealer;
use crate::head::Head;
use crate::loss::Evidence;
use crate::optimizer::StepSettings;
use crate::pack::Sample;
use crate::policy::{PolicyObjective, StepStats};

pub struct Trainer {
    recipe: Arc<Recipe>,
    dealer: Dealer,
    /// Where the models compute.
    placement: Placement,
    policy: Trainee,
    critic: Option<Trainee>,
    /// The policy at the end of the warm start.
    reference: Body,
}

#[derive(Clone, Copy, PartialEq)]
enum Model {
    Policy,
    Critic,
    Reference,
}

/// What stays fixed during a reinforcing update.
struct Prepared {
    evidence: Evidence,
    forecast: Option<Forecast>,
}

impl Trainer {
    pub fn new(recipe: Arc<Recipe>, base: Decoder) -> Result<Self> {
        Self::among(Ranks::ALONE, recipe, base)
    }

    /// With `learner.offload`, `base` should be on the host. It makes no collective call.
    pub fn among(ranks: Ranks, recipe: Arc<Recipe>, mut base: Decoder) -> Result<Self> {
        let placement = if recipe.learner.offload { Placement::of(&recipe.model)? } else { base.placement };
        let mut policy = Body::policy(&recipe, &base, placement)?;
        // On a GPU this checks the kernels. It takes the policy, because with offloading `base` is on the host.
        let checked = gpu::choose_placement(&policy.decoder, Workload::Training)?;
        let placement = checked.with_cpu_kernel(placement.uses_kernel());
        policy.decoder.placement = checked;
        if !recipe.learner.offload {
            base.placement = placement;
        }
        let train = |body| {
            let mut trainee = Trainee::new(body, ranks.clone());
            trainee.move_to(base.placement.device);
            trainee
        };
        let policy = train(policy);
        let critic = (recipe.train.algorithm == Algorithm::Ppo).then(|| Body::critic(&recipe, &base, placement));
        let critic = critic.transpose()?.map(train);
        let dealer = Dealer::new(ranks, recipe.learner.clone());
        Ok(Self { recipe, dealer, placement, policy, critic, reference: Body::new(base, None) })
    }

    pub fn policy(&self) -> &Trainee {
        &self.policy
    }

    pub fn critic(&self) -> Option<&Trainee> {
        self.critic.as_ref()
    }

    /// Trains on one batch, which makes `version`.
    pub fn update(&mut self, version: u32, groups: &[Group]) -> Result<UpdateStats> {
        let (started, recipe) = (Instant::now(), self.recipe.clone());
        let (epochs, parts) =
            if recipe.is_warm_start(version) { (1, 1) } else { (recipe.train.epochs, recipe.train.mini_batches) };
        let batch = Batch::new(groups, &recipe, version, parts, &self.policy.body.decoder)?;
        let prepared = self.prepare(version, &batch, epochs * parts > 1)?;
        let (forward_seconds, mut steps) = (started.elapsed().as_secs_f64(), Vec::new());
        for mini_batch in (0..epochs).flat_map(|_| &batch.mini_batches) {
            steps.push(self.step(mini_batch, prepared.as_ref(), Some(version))?);
        }
        if version == recipe.warm_start.steps {
            self.freeze_reference()?;
            self.policy.reset_optimizer();
        }
        let (forecast, packed) = (prepared.and_then(|each| each.forecast), batch.mini_batches.iter());
        Ok(UpdateStats {
            learning_rate: recipe.learning_rate(version),
            trained_tokens: batch.trained_tokens as u64,
            computed_tokens: packed.flat_map(|each| self.dealer.pack(each)).map(|each| each.tokens.len() as u64).sum(),
            explained_variance: forecast.as_ref().and_then(|forecast| forecast.explained_variance),
            advantages: forecast.map(|forecast| forecast.trajectory_advantages).unwrap_or_default(),
            forward_seconds,
            learner_seconds: started.elapsed().as_secs_f64(),
            ..summarize(&steps)
        })
    }

    /// Sets the policy's and the critic's gradients to one batch's, without stepping.
    pub fn gradient(&mut self, version: u32, groups: &[Group]) -> Result<UpdateStats> {
        let batch = Batch::new(groups, &self.recipe, version, 1, &self.policy.body.decoder)?;
        let prepared = self.prepare(version, &batch, false)?;
        Ok(self.step(&batch.mini_batches.concat(), prepared.as_ref(), None)?.unwrap_or_default().stats)
    }

    fn freeze_reference(&mut self) -> Result<()> {
        let copy = self.policy.body.copy(&self.recipe, self.reference.decoder.placement);
        self.reference = self.dealer.ranks.agree(copy)?;
        Ok(())
    }

    /// With `learner.offload`, leaves only this model on the device.
    fn stage(&mut self, model: Model) {
        if self.recipe.learner.offload {
            let mut trainees = [(Model::Policy, Some(&mut self.policy)), (Model::Critic, self.critic.as_mut())];
            trainees.sort_by_key(|(own, _)| *own == model);
            for (own, trainee) in trainees {
                trainee
                    .into_iter()
                    .for_each(|each| each.move_to(if own == model { self.placement.device } else { Device::Cpu }));
            }
        }
    }

    /// A column of the model's log-probabilities, or of the critic's values.
    fn column(&mut self, model: Model, batch: &Batch) -> Result<Tensor> {
        self.stage(model);
        let fetched = (model == Model::Reference && self.recipe.learner.offload)
            .then(|| self.dealer.ranks.agree(self.reference.copy(&self.recipe, self.placement)))
            .transpose()?;
        let body = match (model, &self.critic) {
            (Model::Critic, Some(critic)) => &critic.body,
            (Model::Reference, _) => fetched.as_ref().unwrap_or(&self.reference),
            _ => &self.policy.body,
        };
        let temperature = self.recipe.rollout.temperature;
        self.dealer.column(batch, |each, chunk| match model {
            Model::Critic => critic::values(body, &body.forward(each), each),
            _ => Head { decoder: &body.decoder, temperature, chunk }.logprobs(&body.forward(each), &each.predictions),
        })
    }

    /// `None` for a supervised update.
    fn prepare(&mut self, version: u32, batch: &Batch, several_steps: bool) -> Result<Option<Prepared>> {
        if self.recipe.is_supervised(version) {
            return Ok(None);
        }
        let (has_kl, has_critic) = (self.recipe.train.kl > 0.0, self.critic.is_some());
        // PPO's rewards need π_old before the first step. For fresh trajectories the sampler has already given it.
        let stale_rewards = has_kl && has_critic && batch.members.iter().any(|member| !member.on_policy);
        let mut column = |wanted: bool, model| wanted.then(|| self.column(model, batch)).transpose();
        let mut evidence = Evidence {
            advantage: batch.column(|member, _| member.group_advantage as f32),
            sampler_logprob: batch.column(|_, draw| draw.logprob),
            on_policy: batch.column(|member, _| member.on_policy.into()),
            reference_logprob: column(has_kl, Model::Reference)?,
            old_logprob: column(several_steps || stale_rewards, Model::Policy)?,
        };
        let values = column(has_critic, Model::Critic)?;
        let old = evidence.old_logprob.as_ref().unwrap_or(&evidence.sampler_logprob);
        let log_ratios = old - evidence.reference_logprob.as_ref().unwrap_or(old);
        let forecast = values.map(|values| Forecast::new(&self.recipe, batch, values, &log_ratios)).transpose()?;
        if let Some(forecast) = &forecast {
            evidence.advantage = forecast.advantages.shallow_clone();
        }
        Ok(Some(Prepared { evidence, forecast }))
    }

    /// Finds a mini-batch's gradients, and applies them at the rates of `version`. `None` if one was not finite.
    fn step(
        &mut self,
        mini_batch: &[Sample],
        prepared: Option<&Prepared>,
        version: Option<u32>,
    ) -> Result<Option<StepStats>> {
        let (recipe, placement, tokens) = (self.recipe.clone(), self.placement, count_targets(mini_batch));
        let (weight_decay, max_grad_norm) = (recipe.train.weight_decay, recipe.train.max_grad_norm);
        let apply = |trainee: &mut Trainee, rate: fn(&Recipe, u32) -> f64| match version {
            Some(version) => {
                trainee.step(StepSettings { learning_rate: rate(&recipe, version), weight_decay, max_grad_norm })
            }
            None => Some(0.0),
        };

        self.stage(Model::Policy);
        let start =
            |chunk| PolicyObjective::new(&recipe, prepared.map(|each| &each.evidence), chunk, tokens, placement);
        let objective = self.dealer.descend(&mut self.policy, mini_batch, start)?;
        let StepStats { mut stats, on_policy_tokens } = objective.stats(&self.dealer.ranks);
        let mut grad_norm = apply(&mut self.policy, Recipe::learning_rate);

        let forecast = prepared.and_then(|each| each.forecast.as_ref()).inspect(|_| self.stage(Model::Critic));
        if let Some((forecast, critic)) = forecast.zip(self.critic.as_mut()) {
            let start =
                |_| ValueObjective { forecast, clip: recipe.ppo.value_clip, tokens, loss: placement.floats([0.0]) };
            let loss = self.dealer.descend(critic, mini_batch, start)?.loss;
            stats.value_loss = Some(self.dealer.ranks.sum(loss).double_value(&[0]));
            grad_norm = apply(critic, Recipe::critic_learning_rate).and(grad_norm);
        }
        let stats = grad_norm.map(|grad_norm| UpdateStats { grad_norm, ..stats }).filter(UpdateStats::is_finite);
        Ok(stats.map(|stats| StepStats { stats, on_policy_tokens }))
    }
}

/// Combines an update's optimizer steps, of which the skipped ones are `None`.
fn summarize(steps: &[Option<StepStats>]) -> UpdateStats {
    let taken: Vec<&UpdateStats> = steps.iter().flatten().map(|step| &step.stats).collect();
    let tokens: u64 = taken.iter().map(|step| step.trained_tokens).sum();
    let mean = |value: fn(&UpdateStats) -> f64| {
        taken.iter().fold(0.0, |sum, step| sum + value(step) * step.trained_tokens as f64 / tokens as f64)
    };
    UpdateStats {
        loss: mean(|step| step.loss),
        kl: mean(|step| step.kl),
        entropy: mean(|step| step.entropy),
        clipped_share: mean(|step| step.clipped_share),
        grad_norm: mean(|step| step.grad_norm),
        logprob_gap_max: taken.iter().map(|step| step.logprob_gap_max).fold(0.0, f64::max),
        value_loss: taken
            .iter()
            .any(|step| step.value_loss.is_some())
            .then(|| mean(|step| step.value_loss.unwrap_or_default())),
        sampler_kl: mean_sampler_kl(steps),
        skipped_steps: (steps.len() - taken.len()) as u32,
        ..UpdateStats::default()
    }
}

/// `None` if no step had an on-policy token.
fn mean_sampler_kl(steps: &[Option<StepStats>]) -> Option<f64> {
    let mut sum = 0.0;
    let mut tokens = 0.0;
    for step in steps.iter().flatten() {
        if let Some(sampler_kl) = step.stats.sampler_kl {
            sum += sampler_kl * step.on_policy_tokens;
            tokens += step.on_policy_tokens;
        }
    }
    if tokens > 0.0 { Some(sum / tokens) } else { None }
}
