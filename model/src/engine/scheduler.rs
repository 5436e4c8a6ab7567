//! Decides which tokens the next step computes. It touches no tensor.

use std::collections::HashMap;

use forage_core::codec::Token;

use super::cache::{After, PrefixCache, Slot};
use super::load::Occupancy;
use crate::attention::Segment;

pub(super) struct Sequence<Job> {
    pub job: Job,
    pub tokens: Vec<Token>,
    weights_key: u64,
    /// The most slots that it can come to hold.
    limit: usize,
    /// For the tokens computed so far.
    slots: Vec<Slot>,
    /// How many of those it found in the cache.
    found: usize,
    admitted: bool,
}

#[derive(Default)]
pub(super) struct Step {
    pub tokens: Vec<Token>,
    pub segments: Vec<Segment>,
    /// The sequences that are due a new token, each with the packed row that predicts it.
    pub draws: Vec<(usize, usize)>,
    pub reused_tokens: usize,
}

pub(super) struct Scheduler<Job> {
    /// Oldest first.
    pub sequences: Vec<Sequence<Job>>,
    cache: PrefixCache,
    batch_tokens: usize,
}

impl<Job> Scheduler<Job> {
    pub fn new(slots: usize, batch_tokens: usize) -> Self {
        Self { sequences: Vec::new(), cache: PrefixCache::new(slots), batch_tokens }
    }

    pub fn push(&mut self, job: Job, tokens: Vec<Token>, weights_key: u64, limit: usize) {
        self.sequences.push(Sequence { job, tokens, weights_key, limit, slots: Vec::new(), found: 0, admitted: false });
    }

    pub fn remove(&mut self, done: impl Fn(&Job) -> bool) -> Vec<Job> {
        let removed = self.sequences.extract_if(.., |sequence| done(&sequence.job));
        removed.inspect(|sequence| self.cache.release(&sequence.slots)).map(|sequence| sequence.job).collect()
    }

    pub fn occupancy(&self) -> Occupancy {
        let (running, slots) =
            (self.sequences.iter().filter(|sequence| sequence.admitted).count(), self.cache.capacity);
        Occupancy {
            running,
            waiting: self.sequences.len() - running,
            used_slots: slots - self.cache.available(),
            slots,
        }
    }

    /// Fills a step, oldest first, from the sequences that share the oldest one's weights.
    pub fn plan(&mut self) -> Step {
        self.admit();
        let mut step = Step::default();
        let mut rows: HashMap<Slot, usize> = HashMap::new();
        let weights_key = self.sequences.first().map(|oldest| oldest.weights_key);
        for (index, sequence) in self.sequences.iter_mut().enumerate() {
            let room = self.batch_tokens - step.tokens.len();
            if room == 0 || !sequence.admitted || Some(sequence.weights_key) != weights_key {
                continue;
            }
            // This also finds what an earlier sequence of this very step is about to write.
            sequence.reuse(&mut self.cache);
            step.reused_tokens += std::mem::take(&mut sequence.found);
            let mut queries = sequence.extend(&mut self.cache, room);
            let Some(&last) = sequence.slots.last() else { continue };
            if queries == 0 && !rows.contains_key(&last) {
                // Everything is cached, but the last token's output is not.
                queries = 1;
            }
            if queries > 0 {
                let segment = Segment { queries, slots: sequence.slots.clone() };
                rows.extend(segment.slots[segment.positions()].iter().copied().zip(step.tokens.len()..));
                step.tokens.extend(&sequence.tokens[segment.positions()]);
                step.segments.push(segment);
            }
            if sequence.slots.len() == sequence.tokens.len() {
                step.draws.push((index, rows[&last]));
            }
        }
        step
    }

    /// Admits in order of arrival, reserving each sequence's worst case, so that a running one is never preempted.
    fn admit(&mut self) {
        let mut reserved = 0;
        for sequence in &mut self.sequences {
            if !sequence.admitted {
                sequence.reuse(&mut self.cache);
                if reserved + sequence.limit - sequence.slots.len() > self.cache.available() {
                    sequence.found = 0;
                    return self.cache.release(&std::mem::take(&mut sequence.slots));
                }
                sequence.admitted = true;
            }
            reserved += sequence.limit - sequence.slots.len();
        }
    }
}

impl<Job> Sequence<Job> {
    fn next_edge(&self) -> Option<(After, Token)> {
        let after = self.slots.last().map_or(After::Start(self.weights_key), |&slot| After::Slot(slot));
        Some((after, *self.tokens.get(self.slots.len())?))
    }

    fn reuse(&mut self, cache: &mut PrefixCache) {
        while let Some(slot) = self.next_edge().and_then(|(after, token)| cache.acquire(after, token)) {
            self.found += 1;
            self.slots.push(slot);
        }
    }

    /// Takes slots for up to `room` new tokens, and says how many.
    fn extend(&mut self, cache: &mut PrefixCache, room: usize) -> usize {
        let before = self.slots.len();
        while self.slots.len() - before < room
            && let Some(slot) = self.next_edge().and_then(|(after, token)| cache.insert(after, token))
        {
            self.slots.push(slot);
        }
        self.slots.len() - before
    }
}
