//! The one update loop, for the warm start and for GRPO.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use forage_core::advantage::advantages;
use forage_core::recipe::Recipe;
use forage_core::seed::Seed;
use forage_core::task::UpdateStats;
use forage_core::trajectory::Group;
use forage_model::Result;
use forage_model::decoder::{Adapter, Decoder, LayerLora};
use forage_model::tensors::{self, NamedTensors};
use tch::{Kind, Tensor};

use crate::head::Head;
use crate::loss::{self, Evidence, TokenLoss};
use crate::optimizer::{AdamW, StepSettings};
use crate::pack::{MicroBatch, Sample, Target, pack};
use crate::passes;

pub struct Trainer {
    recipe: Arc<Recipe>,
    decoder: Decoder,
    adapter: Adapter,
    optimizer: AdamW,
    /// The policy at the end of the warm start. `None` is the pretrained model.
    reference: Option<Vec<LayerLora>>,
}

/// A micro-batch, with the log-probabilities that stay fixed during an update.
struct Prepared<'a> {
    batch: MicroBatch<'a>,
    /// `None` when the update is one optimizer step, whose own forward pass gives them.
    old_logprobs: Option<Tensor>,
    reference_logprobs: Option<Tensor>,
}

impl Trainer {
    pub fn new(recipe: Arc<Recipe>, decoder: Decoder) -> Result<Self> {
        let adapter =
            Adapter::new(&decoder.config, decoder.placement, &recipe.lora, Seed::new(recipe.seed).with("lora"))?;
        Ok(Self { optimizer: AdamW::new(adapter.tensors()), recipe, decoder, adapter, reference: None })
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// Starts afresh from these weights, with no optimizer state.
    pub fn load_weights(&mut self, weights: &NamedTensors) -> Result<()> {
        self.adapter = self.read_adapter(weights)?;
        self.optimizer = AdamW::new(self.adapter.tensors());
        Ok(())
    }

    pub fn load_reference(&mut self, weights: &NamedTensors) -> Result<()> {
        self.reference = Some(self.read_adapter(weights)?.frozen());
        Ok(())
    }

    pub fn load_checkpoint(&mut self, checkpoint: &[u8]) -> Result<()> {
        let stored = tensors::from_bytes(checkpoint)?;
        let adapter = self.read_adapter(&stored)?;
        self.optimizer = AdamW::from_state(adapter.tensors(), &stored)?;
        self.adapter = adapter;
        Ok(())
    }

    fn read_adapter(&self, stored: &NamedTensors) -> Result<Adapter> {
        Adapter::from_tensors(&self.decoder.config, self.decoder.placement, &self.recipe.lora, stored)
    }

    /// The adapter and the optimizer's state.
    pub fn checkpoint(&self) -> Result<Vec<u8>> {
        let mut state = self.optimizer.state(self.adapter.tensors());
        state.extend(self.adapter.tensors().iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())));
        tensors::to_bytes(&state)
    }

    /// Trains on one batch, which makes `version`.
    pub fn update(&mut self, version: u32, groups: &[Group]) -> Result<UpdateStats> {
        let started = Instant::now();
        let recipe = self.recipe.clone();
        let warm_start = recipe.is_warm_start(version);
        let (epochs, parts) = if warm_start { (1, 1) } else { (recipe.train.epochs, recipe.train.mini_batches) };
        let settings = StepSettings {
            learning_rate: recipe.learning_rate(version),
            weight_decay: recipe.train.weight_decay,
            max_grad_norm: recipe.train.max_grad_norm,
        };

        let part = |index: usize| &groups[index * groups.len() / parts..(index + 1) * groups.len() / parts];
        let prepared = (0..parts).map(|index| self.prepare(version, part(index), epochs * parts > 1));
        let mut mini_batches = prepared.collect::<Result<Vec<_>>>()?;
        mini_batches.retain(|mini_batch| !mini_batch.is_empty());

        let mut steps = Vec::new();
        for mini_batch in (0..epochs).flat_map(|_| &mini_batches) {
            let stats = self.accumulate(version, mini_batch);
            steps.push(
                self.optimizer
                    .step(self.adapter.tensors(), settings)
                    .map(|grad_norm| UpdateStats { grad_norm, ..stats }),
            );
        }
        if version == recipe.warm_start.steps {
            self.reference = Some(self.adapter.frozen());
            self.optimizer = AdamW::new(self.adapter.tensors());
        }

        let batches = || mini_batches.iter().flatten().map(|prepared| &prepared.batch);
        Ok(UpdateStats {
            trained_tokens: batches().flat_map(MicroBatch::targets).count() as u64,
            computed_tokens: batches().map(|batch| batch.tokens.len() as u64).sum(),
            learner_seconds: started.elapsed().as_secs_f64(),
            ..summarize(&steps)
        })
    }

    /// Adds one batch's gradient to the adapter's, without stepping.
    pub fn gradient(&self, version: u32, groups: &[Group]) -> Result<UpdateStats> {
        Ok(self.accumulate(version, &self.prepare(version, groups, false)?))
    }

    fn head(&self, version: u32) -> Head<'_> {
        let temperature = if self.recipe.is_warm_start(version) { 1.0 } else { self.recipe.rollout.temperature };
        Head { decoder: &self.decoder, temperature, chunk: self.recipe.learner.head_chunk_tokens }
    }

    fn prepare<'a>(&self, version: u32, groups: &'a [Group], needs_old: bool) -> Result<Vec<Prepared<'a>>> {
        let (train, warm_start) = (&self.recipe.train, self.recipe.is_warm_start(version));
        let mut samples = Vec::new();
        for group in groups {
            let on_policy = group.policy_version.saturating_add(1) == version;
            for (trajectory, advantage) in group.trajectories.iter().zip(advantages(group, train)) {
                let transcript = &trajectory.transcript;
                let allowed = transcript.draws().flat_map(|(_, draw)| draw.allowed.iter().flatten());
                self.decoder.check_tokens(transcript.tokens().iter().chain(allowed))?;
                let advantage = if warm_start { Some(1.0) } else { advantage };
                samples.extend(advantage.map(|advantage| Sample {
                    transcript,
                    advantage: advantage as f32,
                    on_policy,
                }));
            }
        }
        let (head, old) = (self.head(version), needs_old.then(|| self.adapter.frozen()));
        let needs_reference = !warm_start && train.kl > 0.0;
        let prepare = |batch| Prepared {
            old_logprobs: old.as_deref().map(|old| passes::logprobs(&head, Some(old), &batch)),
            reference_logprobs: needs_reference.then(|| passes::logprobs(&head, self.reference.as_deref(), &batch)),
            batch,
        };
        Ok(pack(&samples, self.recipe.learner.micro_batch_tokens).into_iter().map(prepare).collect())
    }

    /// The loss is a mean over the whole mini-batch, so how that is split into micro-batches changes nothing.
    fn accumulate(&self, version: u32, mini_batch: &[Prepared]) -> UpdateStats {
        let tokens = mini_batch.iter().flat_map(|prepared| prepared.batch.targets()).count();
        let (head, placement) = (self.head(version), self.decoder.placement);
        let (mut sums, mut gap) = (placement.floats([0.0; 3]), placement.floats([0.0]));
        for prepared in mini_batch {
            let targets: Vec<Target> = prepared.batch.targets().copied().collect();
            passes::backward(
                &head,
                &self.adapter,
                &prepared.batch,
                self.recipe.learner.activations_mb << 20,
                |logprob, range| {
                    let TokenLoss { loss, kl, clipped, gap: gaps } = if self.recipe.is_warm_start(version) {
                        loss::imitation(logprob)
                    } else {
                        loss::clipped_surrogate(
                            logprob,
                            &self.evidence(prepared, &targets, logprob, range),
                            &self.recipe.train,
                        )
                    };
                    let totals = [loss, kl, clipped].map(|each| each.sum(Kind::Float) / tokens as f64);
                    sums += Tensor::stack(&totals, 0).detach();
                    gap = gap.maximum(&gaps.max());
                    totals[0].shallow_clone()
                },
            );
        }
        let [loss, kl, clipped_share] = [0, 1, 2].map(|index| sums.double_value(&[index]));
        UpdateStats {
            loss,
            kl,
            clipped_share,
            logprob_gap_max: gap.double_value(&[0]),
            trained_tokens: tokens as u64,
            ..UpdateStats::default()
        }
    }

    fn evidence(&self, prepared: &Prepared, targets: &[Target], logprob: &Tensor, range: Range<usize>) -> Evidence {
        let column =
            |value: fn(&Target) -> f32| self.decoder.placement.floats(targets[range.clone()].iter().map(value));
        let slice = |all: &Tensor| all.narrow(0, range.start as i64, range.len() as i64);
        Evidence {
            advantage: column(|target| target.advantage),
            old_logprob: prepared.old_logprobs.as_ref().map_or_else(|| logprob.detach(), slice),
            sampler_logprob: column(|target| target.sampler_logprob),
            on_policy: column(|target| target.on_policy.into()),
            reference_logprob: prepared.reference_logprobs.as_ref().map(slice),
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
        clipped_share: mean(|step| step.clipped_share),
        grad_norm: mean(|step| step.grad_norm),
        logprob_gap_max: taken.iter().map(|step| step.logprob_gap_max).fold(0.0, f64::max),
        skipped_steps: (steps.len() - taken.len()) as u32,
        ..UpdateStats::default()
    }
}
