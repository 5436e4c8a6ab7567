//! The engine's loop body: take requests, compute one packed step, and answer those that are done.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use forage_core::codec::Token;
use tokio::sync::oneshot;

use super::load::{Load, Share};
use super::sampler::{Sampled, Sampling, sample};
use super::scheduler::{Scheduler, Step};
use super::{EngineSettings, Generation, Policy, Request, Stop};
use crate::decoder::{Decoder, KvPool};
use crate::{ModelError, Result};

pub type Reply = oneshot::Sender<Result<Generation>>;

struct Job {
    policy: Policy,
    sampling: Sampling,
    max_tokens: usize,
    stop: Stop,
    generation: Generation,
    done: bool,
    reply: Reply,
}

impl Job {
    fn append(&mut self, sampled: Sampled, tokens: &mut Vec<Token>) {
        tokens.push(sampled.draw.token);
        self.generation.draws.push(sampled.draw);
        self.generation.choices = sampled.choices;
        let written = &tokens[tokens.len() - self.generation.draws.len()..];
        self.done = written.len() == self.max_tokens || (self.stop)(written);
    }
}

/// The engine without its thread, for callers that want to drive it step by step.
pub struct Batcher {
    decoder: Decoder,
    pool: KvPool,
    scheduler: Scheduler<Job>,
    longest_sequence: usize,
    occupancy: Share,
    pub(super) computed_tokens: Arc<AtomicU64>,
}

impl Batcher {
    pub fn new(decoder: Decoder, settings: EngineSettings) -> Result<Self> {
        Ok(Self {
            pool: decoder.kv_pool(settings.kv_slots)?,
            scheduler: Scheduler::new(settings.kv_slots, settings.batch_tokens),
            longest_sequence: settings.kv_slots.min(decoder.config.context),
            occupancy: Share::default(),
            computed_tokens: Arc::default(),
            decoder,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.scheduler.sequences.is_empty()
    }

    pub fn submit(&mut self, request: Request, reply: Reply) {
        if let Err(refusal) = self.check(&request) {
            return drop(reply.send(Err(refusal)));
        }
        let Request { tokens, policy, sampling, max_tokens, stop } = request;
        // The last token is drawn but never computed.
        let (key, most_slots) = (policy.key, tokens.len() + max_tokens - 1);
        let job = Job { policy, sampling, max_tokens, stop, generation: Generation::default(), done: false, reply };
        self.scheduler.push(job, tokens, key, most_slots);
    }

    fn check(&self, request: &Request) -> Result<()> {
        let Request { tokens, sampling, max_tokens, .. } = request;
        if tokens.is_empty() || *max_tokens == 0 || sampling.allowed.as_ref().is_some_and(Vec::is_empty) {
            return Err(ModelError::Refused(
                "a request needs a prompt, room for a token, and a token to choose".into(),
            ));
        }
        let (length, longest) = (tokens.len().saturating_add(*max_tokens), self.longest_sequence);
        if length > longest {
            let cause =
                format!("a sequence of {length} tokens exceeds the {longest} that the context and KV cache allow");
            return Err(ModelError::Refused(cause));
        }
        self.decoder.check_tokens(tokens.iter().chain(sampling.allowed.iter().flatten()))
    }

    /// Runs one step, and returns how many tokens it computed.
    pub fn step(&mut self) -> Result<usize> {
        self.scheduler.remove(|job| job.reply.is_closed());
        let (started, step) = (Instant::now(), self.scheduler.plan());
        self.occupancy.set(self.scheduler.occupancy());
        let sequences = &mut self.scheduler.sequences;
        let Some(oldest) = sequences.first() else { return Ok(0) };

        let placement = self.decoder.placement;
        // With the last row, so that there always is one.
        let read: BTreeSet<usize> =
            step.draws.iter().map(|&(_, row)| row).chain(step.tokens.len().checked_sub(1)).collect();
        let pass = self.decoder.cached_pass(&step.segments, &self.pool).read_at(placement.indices(read));
        let logits = oldest.job.policy.with_weights(&self.decoder, |decoder, lora| {
            let hidden = decoder.forward(&step.tokens, lora, &pass);
            let predicting = placement.indices(step.draws.iter().map(|&(_, row)| row));
            (!step.draws.is_empty()).then(|| decoder.logits(&hidden.index_select(0, &predicting)))
        });
        if let Some(logits) = logits {
            let due = step.draws.iter().map(|&(index, _)| &sequences[index]);
            let rows: Vec<_> = due.map(|sequence| (&sequence.job.sampling, sequence.tokens.len())).collect();
            let sampled = sample(logits, &rows, placement)?;
            for (sampled, &(index, _)) in sampled.into_iter().zip(&step.draws) {
                let sequence = &mut sequences[index];
                sequence.job.append(sampled, &mut sequence.tokens);
            }
        }
        let finished = self.scheduler.remove(|job| job.done);
        self.account(&step, started);
        for job in finished {
            let _ = job.reply.send(Ok(job.generation));
        }
        Ok(step.tokens.len())
    }

    fn account(&mut self, step: &Step, started: Instant) {
        self.computed_tokens.fetch_add(step.tokens.len() as u64, Ordering::Relaxed);
        self.occupancy.set(self.scheduler.occupancy());
        let (load, only_draws) = (&mut *Load::lock(), step.tokens.len() <= step.draws.len());
        load.computed_tokens += step.tokens.len() as u64;
        load.reused_tokens += step.reused_tokens as u64;
        load.drawn_tokens += step.draws.len() as u64;
        *(if only_draws { &mut load.decode_seconds } else { &mut load.prefill_seconds }) +=
            started.elapsed().as_secs_f64();
    }

    pub(super) fn fail_all(&mut self, error: &ModelError) {
        for job in self.scheduler.remove(|_| true) {
            let _ = job.reply.send(Err(error.clone()));
        }
    }
}
