//! Packs trajectories into micro-batches in which every shared prefix is computed once.
//!
//! In sorted order, a trajectory shares the most with the one before it, and adds only the rest.

use std::collections::BTreeMap;

use forage_core::codec::Token;
use forage_core::trajectory::{Author, Transcript};
use forage_model::attention::Segment;

/// A trajectory to train on.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub transcript: &'a Transcript,
    /// The [`Target::index`] of its first trained token.
    pub first_target: usize,
}

#[derive(Default)]
pub struct MicroBatch<'a> {
    pub tokens: Vec<Token>,
    pub segments: Vec<Segment>,
    pub predictions: Vec<Prediction<'a>>,
}

/// One distribution over the next token, and the trained tokens that were drawn from it.
pub struct Prediction<'a> {
    pub row: usize,
    pub allowed: Option<&'a [Token]>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Copy)]
pub struct Target {
    pub token: Token,
    /// Its place among all the trained tokens of the update.
    pub index: usize,
}

impl MicroBatch<'_> {
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.predictions.iter().flat_map(|prediction| &prediction.targets)
    }
}

struct Entry<'a> {
    sample: Sample<'a>,
    /// What comes before the last trained token. Nothing later can affect the loss.
    inputs: &'a [Token],
    prompt_length: usize,
    shared_with_previous: usize,
}

/// Each micro-batch has at most `budget` tokens, unless it is a single trajectory.
pub fn pack<'a>(samples: &[Sample<'a>], budget: usize) -> Vec<MicroBatch<'a>> {
    let mut entries: Vec<Entry> = samples.iter().filter_map(|&sample| Entry::new(sample)).collect();
    entries.sort_by_key(|entry| entry.inputs);
    for index in 1..entries.len() {
        let pairs = entries[index - 1].inputs.iter().zip(entries[index].inputs);
        entries[index].shared_with_previous = pairs.take_while(|(left, right)| left == right).count();
    }
    let mut rest = entries.as_slice();
    std::iter::from_fn(|| rest.split_off(..next_cut(rest, budget)?).map(micro_batch)).collect()
}

impl<'a> Entry<'a> {
    fn new(sample: Sample<'a>) -> Option<Self> {
        let (last_trained, _) = sample.transcript.draws().last()?;
        let prompt_length = sample.transcript.authors().partition_point(|&author| author == Author::Prompt);
        Some(Self {
            sample,
            inputs: &sample.transcript.tokens()[..last_trained],
            prompt_length,
            shared_with_previous: 0,
        })
    }
}

/// How many entries fit, cutting between groups where it can, since a cut inside one repeats its prompt.
fn next_cut(entries: &[Entry], budget: usize) -> Option<usize> {
    let mut tokens = entries.first()?.inputs.len();
    let mut between_groups = None;
    for (index, entry) in entries.iter().enumerate().skip(1) {
        if entry.shared_with_previous < entry.prompt_length {
            between_groups = Some(index);
        }
        tokens += entry.inputs.len() - entry.shared_with_previous;
        if tokens > budget {
            return between_groups.or(Some(index));
        }
    }
    Some(entries.len())
}

fn micro_batch<'a>(entries: &[Entry<'a>]) -> MicroBatch<'a> {
    let mut batch = MicroBatch::default();
    let mut predictions: BTreeMap<(u32, Option<&[Token]>), Vec<Target>> = BTreeMap::new();
    let mut rows: Vec<u32> = Vec::new();
    for Entry { sample, inputs, shared_with_previous, .. } in entries {
        rows.truncate(*shared_with_previous);
        let own = &inputs[rows.len()..];
        if !own.is_empty() {
            rows.extend((batch.tokens.len() as u32..).take(own.len()));
            batch.tokens.extend(own);
            batch.segments.push(Segment { queries: own.len(), slots: rows.clone() });
        }
        for ((position, draw), index) in sample.transcript.draws().zip(sample.first_target..) {
            let target = Target { token: draw.token, index };
            predictions.entry((rows[position - 1], draw.allowed.as_deref())).or_default().push(target);
        }
    }
    let predictions =
        predictions.into_iter().map(|((row, allowed), targets)| Prediction { row: row as usize, allowed, targets });
    MicroBatch { predictions: predictions.collect(), ..batch }
}
