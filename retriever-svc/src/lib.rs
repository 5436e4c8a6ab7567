//! Searches one user's profile, or a corpus, by BM25 or by embeddings.
//!
//! Each profile has an index of its own, named by a hash of its content, so a search cannot reach another user's text.

mod bm25;
mod index;
mod service;

pub use index::{Method, RetrieverError};
pub use service::Retriever;
