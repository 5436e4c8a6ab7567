//! The results of a search, and how the best of them are chosen.

use std::cmp::Ordering;

use forage_core::example::Passage;

/// Passages with their scores, best first.
pub type Hits = Vec<(Passage, f32)>;

/// Where a passage lies in an index that has several parts. Addresses sort in the order of the corpus.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub part: usize,
    /// The passage's position within its part.
    pub position: usize,
}

/// A passage's score for one query.
pub(crate) struct Scored {
    pub address: Address,
    pub score: f32,
}

/// Keeps the `top_k` highest scores, best first.
pub(crate) fn keep_top_k(mut candidates: Vec<Scored>, top_k: usize) -> Vec<Scored> {
    if top_k < candidates.len() {
        candidates.select_nth_unstable_by(top_k, best_first);
        candidates.truncate(top_k);
    }
    candidates.sort_unstable_by(best_first);
    candidates
}

/// A tie goes to the earlier passage, so that results do not depend on how an index is split into parts.
fn best_first(left: &Scored, right: &Scored) -> Ordering {
    let higher_score_first = right.score.total_cmp(&left.score);
    higher_score_first.then(left.address.cmp(&right.address))
}
