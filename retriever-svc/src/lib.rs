//! Searches one user's profile, or a corpus, by BM25 or by embeddings.
//!
//! Each profile has an index of its own, named by a hash of its content, so a search cannot reach another user's text.

mod bm25;
pub mod disk;
pub mod graph;
mod host;
mod memory;
mod method;
mod search_r1;
mod service;

use forage_core::example::Passage;

pub use self::host::RetrieverHost;
pub use self::memory::MemoryIndex;
pub use self::method::{Embedder, EncoderRecord, Method};
pub use self::search_r1::SearchR1;
pub use self::service::{Corpus, Retriever};

/// Passages with their scores, best first.
pub type Hits = Vec<(Passage, f32)>;
pub type Result<T> = std::result::Result<T, RetrieverError>;

#[derive(Debug, thiserror::Error)]
pub enum RetrieverError {
    /// The caller's mistake, such as an index that was built with other settings.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("BM25 failed: {0}")]
    Bm25(#[from] tantivy::TantivyError),
    #[error("the vector index failed: {0}")]
    Graph(String),
    #[error(transparent)]
    Encoder(#[from] forage_model::ModelError),
    #[error("{0}")]
    Server(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("a search task failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

/// The best `top_k`. Ties go to the earlier place, so that results do not depend on how an index is split.
fn best<Place: Ord>(mut scored: Vec<(Place, f32)>, top_k: usize) -> Vec<(Place, f32)> {
    let best_first = |left: &(Place, f32), right: &(Place, f32)| right.1.total_cmp(&left.1).then(left.0.cmp(&right.0));
    if top_k < scored.len() {
        scored.select_nth_unstable_by(top_k, best_first);
        scored.truncate(top_k);
    }
    scored.sort_unstable_by(best_first);
    scored
}
