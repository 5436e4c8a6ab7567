//! Packs trajectories into micro-batches that have no padding, and in which every shared prefix is computed once.
//!
//! Trajectories are sorted by their tokens, so each one shares its longest prefix with the one before it. It adds only
//! the tokens after that prefix. For example, two answers to the prompt `P Q`:
//!
//! ```text
//! inputs       P Q a b   and   P Q x
//! tokens       P Q a b x
//! rows         0 1 2 3 4
//! segments     rows 0 1 2 3, all new;   rows 0 1 4, of which only row 4 is new
//! ```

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

/// The input of one forward pass. A *row* is a position in `tokens`, and in the hidden states that the pass computes.
#[derive(Default)]
pub struct MicroBatch<'a> {
    pub tokens: Vec<Token>,
    /// The attention mask. Each segment lists one trajectory's rows, and says how many of the last ones are new.
    pub segments: Vec<Segment>,
    /// The rows at which the loss needs the model's output.
    pub predictions: Vec<Prediction<'a>>,
}

/// One distribution over the next token, and the trained tokens that were sampled from it.
pub struct Prediction<'a> {
    /// The row whose hidden state gives the distribution.
    pub row: usize,
    /// The tokens that the sampler could choose from, or `None` for the whole vocabulary.
    pub allowed: Option<&'a [Token]>,
    /// There are several where trajectories share all the tokens up to this row.
    pub targets: Vec<Target>,
}

/// A trained token: a label for the loss.
#[derive(Clone, Copy)]
pub struct Target {
    pub token: Token,
    /// Its number among all the trained tokens of the update, which is its place in a per-token tensor.
    pub index: usize,
}

impl MicroBatch<'_> {
    /// The micro-batch's trained tokens, in the order in which the heads give their outputs.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.predictions.iter().flat_map(|prediction| &prediction.targets)
    }
}

/// Packs the samples into micro-batches of at most `budget` tokens. A longer trajectory gets a micro-batch to itself.
pub fn pack<'a>(samples: &[Sample<'a>], budget: usize) -> Vec<MicroBatch<'a>> {
    let sorted = sort_by_tokens(samples);
    let mut micro_batches = Vec::new();
    let mut start = 0;
    while start < sorted.len() {
        let end = start + count_that_fit(&sorted[start..], budget);
        micro_batches.push(build_micro_batch(&sorted[start..end]));
        start = end;
    }
    micro_batches
}

struct SortedSample<'a> {
    sample: Sample<'a>,
    /// The tokens before the last trained token. Later ones cannot affect the loss, so they are not computed.
    inputs: &'a [Token],
    prompt_length: usize,
    /// The length of the prefix that `inputs` shares with those of the previous sample.
    shared_prefix: usize,
}

/// Sorts the samples by their inputs, and leaves out those that have no trained token.
fn sort_by_tokens<'a>(samples: &[Sample<'a>]) -> Vec<SortedSample<'a>> {
    let mut sorted = Vec::new();
    for &sample in samples {
        let transcript = sample.transcript;
        let Some((last_trained_position, _)) = transcript.draws().last() else { continue };
        sorted.push(SortedSample {
            sample,
            inputs: &transcript.tokens()[..last_trained_position],
            prompt_length: transcript.authors().partition_point(|&author| author == Author::Prompt),
            shared_prefix: 0,
        });
    }
    sorted.sort_by_key(|sample| sample.inputs);
    for index in 1..sorted.len() {
        sorted[index].shared_prefix = common_prefix_length(sorted[index - 1].inputs, sorted[index].inputs);
    }
    sorted
}

fn common_prefix_length(left: &[Token], right: &[Token]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

/// How many of the first samples go into the next micro-batch. It is at least 1, so `samples` must not be empty.
///
/// The cut falls between two prompts if it can, because a group that is split has its prompt computed twice.
fn count_that_fit(samples: &[SortedSample], budget: usize) -> usize {
    let mut tokens = samples[0].inputs.len();
    let mut last_new_prompt = None;
    for (index, sample) in samples.iter().enumerate().skip(1) {
        let starts_new_prompt = sample.shared_prefix < sample.prompt_length;
        if starts_new_prompt {
            last_new_prompt = Some(index);
        }
        tokens += sample.inputs.len() - sample.shared_prefix;
        if tokens > budget {
            return last_new_prompt.unwrap_or(index);
        }
    }
    samples.len()
}

/// Trained tokens with equal keys were sampled from the same distribution.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PredictionKey<'a> {
    row: u32,
    allowed: Option<&'a [Token]>,
}

fn build_micro_batch<'a>(samples: &[SortedSample<'a>]) -> MicroBatch<'a> {
    let mut micro_batch = MicroBatch::default();
    let mut targets_by_key: BTreeMap<PredictionKey, Vec<Target>> = BTreeMap::new();
    // The row of each input of the current sample.
    let mut rows: Vec<u32> = Vec::new();
    for SortedSample { sample, inputs, shared_prefix, .. } in samples {
        // The shared prefix reuses the previous sample's rows. The first sample finds none, so all its tokens are new.
        rows.truncate(*shared_prefix);
        let new_tokens = &inputs[rows.len()..];
        for &token in new_tokens {
            rows.push(micro_batch.tokens.len() as u32);
            micro_batch.tokens.push(token);
        }
        if !new_tokens.is_empty() {
            micro_batch.segments.push(Segment { queries: new_tokens.len(), slots: rows.clone() });
        }

        for (offset, (position, draw)) in sample.transcript.draws().enumerate() {
            // A token is predicted at the row of the token before it.
            let key = PredictionKey { row: rows[position - 1], allowed: draw.allowed.as_deref() };
            let target = Target { token: draw.token, index: sample.first_target + offset };
            targets_by_key.entry(key).or_default().push(target);
        }
    }
    for (key, targets) in targets_by_key {
        micro_batch.predictions.push(Prediction { row: key.row as usize, allowed: key.allowed, targets });
    }
    micro_batch
}
