//! How the engine and the learner describe a batch of packed tokens to attention.

use std::ops::Range;

/// Consecutive packed tokens of one sequence, and all that they attend to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// How many tokens it has. They are the last ones of `slots`.
    pub queries: usize,
    /// Where the sequence's keys are, from its first token to this segment's last. Sequences that share a prefix name
    /// the same slots.
    pub slots: Vec<u32>,
}

impl Segment {
    /// The positions of its tokens in their sequence.
    pub fn positions(&self) -> Range<usize> {
        self.slots.len() - self.queries..self.slots.len()
    }

    /// For each query, the slots that it can see.
    pub(crate) fn visible_slots(&self, window: Option<usize>) -> impl Iterator<Item = &[u32]> {
        self.positions().map(move |position| {
            let first = window.map_or(0, |window| (position + 1).saturating_sub(window));
            &self.slots[first..=position]
        })
    }
}
