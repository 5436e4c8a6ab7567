//! The one update loop. The warm start, GRPO and PPO differ only in each token's advantage and loss.

use std::sync::Arc;
use std::time::Instant;

use forage_core::recipe::{Algorithm, Recipe};
use forage_core::seed::Seed;
use forage_core::task::UpdateStats;
use forage_core::trajectory::Group;
use forage_model::decoder::{Adapter, Decoder, LayerLora};
use forage_model::tensors::{self, NamedTensors};
use forage_model::{ModelError, Result};
use tch::{Kind, Tensor};

use crate::batch::{Batch, count_targets};
use crate::critic::{Critic, Forecast};
use crate::head::{Head, Scored};
use crate::loss::{self, Evidence, TokenLoss};
use crate::optimizer::{AdamW, StepSettings};
use crate::pack::MicroBatch;
use crate::passes;

/// Starts the names of the critic's tensors in a checkpoint.
const CRITIC: &str = "critic.";
/// A checkpoint's tensor of this name holds the version of its format.
const FORMAT_KEY: &str = "format";
const FORMAT: i64 = 1;

pub struct Trainer {
    recipe: Arc<Recipe>,
    decoder: Decoder,
    adapter: Adapter,
    optimizer: AdamW,
    /// The policy at the end of the warm start. `None` is the pretrained model.
    reference: Option<Vec<LayerLora>>,
    critic: Option<Critic>,
}

/// What stays fixed during an update.
struct Prepared {
    version: u32,
    evidence: Evidence,
    forecast: Option<Forecast>,
}

impl Trainer {
    pub fn new(recipe: Arc<Recipe>, decoder: Decoder) -> Result<Self> {
        let seed = Seed::new(recipe.seed).with("lora");
        let adapter = Adapter::new(&decoder.config, decoder.placement, &recipe.lora, seed)?;
        let critic = (recipe.train.algorithm == Algorithm::Ppo).then(|| Critic::new(&recipe, &decoder)).transpose()?;
        Ok(Self { optimizer: AdamW::new(adapter.tensors()), recipe, decoder, adapter, reference: None, critic })
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    pub fn critic_parameters(&self) -> Option<&NamedTensors> {
        self.critic.as_ref().map(|critic| &critic.parameters)
    }

    /// Starts afresh from these weights, with no optimizer state.
    pub fn load_weights(&mut self, weights: &NamedTensors) -> Result<()> {
        self.adapter = self.read_adapter(weights)?;
        self.optimizer = AdamW::new(self.adapter.tensors());
        Ok(())
    }

    pub fn load_critic(&mut self, weights: &NamedTensors) -> Result<()> {
        self.critic = Some(Critic::from_weights(&self.recipe, &self.decoder, weights)?);
        Ok(())
    }

    pub fn load_reference(&mut self, weights: &NamedTensors) -> Result<()> {
        self.reference = Some(self.read_adapter(weights)?.frozen());
        Ok(())
    }

    pub fn load_checkpoint(&mut self, checkpoint: &[u8]) -> Result<()> {
        let stored = tensors::from_bytes(checkpoint)?;
        let format = tensors::expect(&stored, FORMAT_KEY, &[1])?.int64_value(&[0]);
        if format > FORMAT {
            let reads = format!("this version of Forage reads only format {FORMAT}");
            return Err(ModelError::Refused(format!("the checkpoint has format {format}, and {reads}")));
        }
        self.adapter = self.read_adapter(&stored)?;
        self.optimizer = AdamW::from_state(self.adapter.tensors(), &stored)?;
        // A PPO job may branch from a GRPO job, and then starts with a new critic.
        if let Some(critic) = self.critic.as_mut().filter(|_| stored.keys().any(|name| name.starts_with(CRITIC))) {
            let own =
                stored.into_iter().filter_map(|(name, tensor)| Some((name.strip_prefix(CRITIC)?.to_owned(), tensor)));
            *critic = Critic::from_state(&self.recipe, &self.decoder, &own.collect())?;
        }
        Ok(())
    }

    fn read_adapter(&self, stored: &NamedTensors) -> Result<Adapter> {
        Adapter::from_tensors(&self.decoder.config, self.decoder.placement, &self.recipe.lora, stored)
    }

    /// The policy, the critic and their optimizers. The schedules follow from the version.
    pub fn checkpoint(&self) -> Result<Vec<u8>> {
        let mut state = self.optimizer.state(self.adapter.tensors());
        state.extend(
            self.critic.iter().flat_map(Critic::state).map(|(name, tensor)| (format!("{CRITIC}{name}"), tensor)),
        );
        state.insert(FORMAT_KEY.to_owned(), Tensor::from_slice(&[FORMAT]));
        tensors::to_bytes(&state)
    }

    /// Trains on one batch, which makes `version`.
    pub fn update(&mut self, version: u32, groups: &[Group]) -> Result<UpdateStats> {
        let (started, recipe) = (Instant::now(), self.recipe.clone());
        let (epochs, parts) =
            if recipe.is_warm_start(version) { (1, 1) } else { (recipe.train.epochs, recipe.train.mini_batches) };
        let batch = Batch::new(groups, &recipe, version, parts, &self.decoder)?;
        let prepared = self.prepare(version, &batch, epochs * parts > 1)?;
        let steps: Vec<_> =
            (0..epochs).flat_map(|_| &batch.mini_batches).map(|each| self.step(each, &prepared)).collect();
        if version == recipe.warm_start.steps {
            self.reference = Some(self.adapter.frozen());
            self.optimizer = AdamW::new(self.adapter.tensors());
        }
        Ok(UpdateStats {
            learning_rate: recipe.learning_rate(version),
            trained_tokens: batch.trained_tokens as u64,
            computed_tokens: batch.computed_tokens() as u64,
            explained_variance: prepared.forecast.as_ref().and_then(|forecast| forecast.explained_variance),
            advantages: prepared.forecast.map(|forecast| forecast.trajectory_advantages).unwrap_or_default(),
            learner_seconds: started.elapsed().as_secs_f64(),
            ..summarize(&steps)
        })
    }

    /// Adds one batch's gradients to the policy's and the critic's, without stepping.
    pub fn gradient(&self, version: u32, groups: &[Group]) -> Result<UpdateStats> {
        let batch = Batch::new(groups, &self.recipe, version, 1, &self.decoder)?;
        let prepared = self.prepare(version, &batch, false)?;
        Ok(batch.mini_batches.first().map(|whole| self.accumulate(whole, &prepared)).unwrap_or_default())
    }

    fn head(&self, version: u32) -> Head<'_> {
        let temperature = if self.recipe.is_warm_start(version) { 1.0 } else { self.recipe.rollout.temperature };
        Head { decoder: &self.decoder, temperature, chunk: self.recipe.learner.head_chunk_tokens }
    }

    fn prepare(&self, version: u32, batch: &Batch, several_steps: bool) -> Result<Prepared> {
        let (head, reinforcing) = (self.head(version), !self.recipe.is_warm_start(version));
        let logprobs = |lora: Option<&[LayerLora]>| batch.compute(|each| passes::logprobs(&head, lora, each));
        let critic = self.critic.as_ref().filter(|_| reinforcing);
        let has_kl = reinforcing && self.recipe.train.kl > 0.0;
        // PPO's rewards need π_old before the first step. For fresh trajectories the sampler has already given it.
        let stale_rewards = has_kl && critic.is_some() && batch.members.iter().any(|member| !member.on_policy);
        let mut evidence = Evidence {
            advantage: batch.column(|member, _| member.group_advantage as f32),
            old_logprob: (several_steps || stale_rewards).then(|| logprobs(Some(&self.adapter.frozen()))),
            sampler_logprob: batch.column(|_, draw| draw.logprob),
            on_policy: batch.column(|member, _| member.on_policy.into()),
            reference_logprob: has_kl.then(|| logprobs(self.reference.as_deref())),
        };
        let old = evidence.old_logprob.as_ref().unwrap_or(&evidence.sampler_logprob);
        let log_ratios = old - evidence.reference_logprob.as_ref().unwrap_or(old);
        let forecast =
            critic.map(|critic| critic.forecast(&self.recipe, &self.decoder, batch, &log_ratios)).transpose()?;
        if let Some(forecast) = &forecast {
            evidence.advantage = forecast.advantages.shallow_clone();
        }
        Ok(Prepared { version, evidence, forecast })
    }

    /// `None` if a gradient was not finite.
    fn step(&mut self, mini_batch: &[MicroBatch], prepared: &Prepared) -> Option<UpdateStats> {
        let (stats, recipe) = (self.accumulate(mini_batch, prepared), &self.recipe);
        let settings = |learning_rate| StepSettings {
            learning_rate,
            weight_decay: recipe.train.weight_decay,
            max_grad_norm: recipe.train.max_grad_norm,
        };
        let grad_norm = self.optimizer.step(self.adapter.tensors(), settings(recipe.learning_rate(prepared.version)));
        let critic = self.critic.as_mut().filter(|_| prepared.forecast.is_some());
        let critic_stepped =
            critic.is_none_or(|critic| critic.step(settings(recipe.critic_learning_rate(prepared.version))));
        Some(UpdateStats { grad_norm: grad_norm?, ..stats }).filter(|stats| critic_stepped && stats.is_finite())
    }

    fn accumulate(
        &self,
        mini_batch: &[MicroBatch],
        Prepared { version, evidence, forecast }: &Prepared,
    ) -> UpdateStats {
        let (recipe, head, tokens) = (&self.recipe, self.head(*version), count_targets(mini_batch));
        let (mut sums, mut largest_gap) =
            (self.decoder.placement.floats([0.0; 4]), self.decoder.placement.floats([0.0]));
        let mut loss = |scored: &Scored| {
            let TokenLoss { loss, kl, clipped, gap } = if recipe.is_warm_start(*version) {
                loss::imitation(&scored.logprob)
            } else {
                loss::clipped_surrogate(scored, &evidence.select(&scored.index), &recipe.train)
            };
            let means = [&loss, &kl, &clipped, &scored.entropy].map(|each| each.sum(Kind::Float) / tokens as f64);
            sums += Tensor::stack(&means, 0).detach();
            largest_gap = largest_gap.maximum(&gap.max());
            means[0].shallow_clone()
        };
        for micro_batch in mini_batch {
            passes::backward(
                &self.decoder,
                &self.adapter,
                micro_batch,
                recipe.learner.activations_mb << 20,
                |hidden| head.backward(hidden, &micro_batch.predictions, &mut loss),
            );
        }
        let [loss, kl, clipped_share, entropy] = [0, 1, 2, 3].map(|index| sums.double_value(&[index]));
        let critic = self.critic.as_ref().zip(forecast.as_ref());
        UpdateStats {
            loss,
            kl,
            clipped_share,
            entropy,
            logprob_gap_max: largest_gap.double_value(&[0]),
            trained_tokens: tokens as u64,
            value_loss: critic.map(|(critic, forecast)| critic.accumulate(recipe, &self.decoder, mini_batch, forecast)),
            ..UpdateStats::default()
        }
    }
}

/// Combines an update's optimizer steps, of which the skipped ones are `None`.
fn summarize(steps: &[Option<UpdateStats>]) -> UpdateStats {
    let taken: Vec<&UpdateStats> = steps.iter().flatten().collect();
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
        skipped_steps: (steps.len() - taken.len()) as u32,
        ..UpdateStats::default()
    }
}
