//! Shares a token budget between passages, so that only the longest ones are truncated.

use crate::codec::Token;

/// The greatest length to which the passages can be truncated so that together they fit in `budget` tokens.
///
/// Returns `usize::MAX` if they fit as they are.
pub(super) fn max_passage_length(passages: &[Vec<Token>], budget: usize) -> usize {
    let mut lengths: Vec<usize> = passages.iter().map(Vec::len).collect();
    lengths.sort_unstable();

    // A passage that is shorter than an equal share stays whole, and leaves what it does not use to the longer ones.
    let mut budget_left = budget;
    for (index, &length) in lengths.iter().enumerate() {
        let passages_left = lengths.len() - index;
        let equal_share = budget_left / passages_left;
        if length > equal_share {
            return equal_share;
        }
        budget_left -= length;
    }
    usize::MAX
}
