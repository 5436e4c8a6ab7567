//! A searchable set of passages.

use std::sync::Arc;

use forage_core::example::Passage;
use forage_model::ModelError;
use forage_model::encoder::{Embedding, Encoder};

use crate::bm25::Bm25;

/// Passages per call to the encoder, so that queries are not kept waiting behind a large profile.
const EMBEDDING_BATCH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum RetrieverError {
    #[error("BM25 failed: {0}")]
    Bm25(#[from] tantivy::TantivyError),
    #[error(transparent)]
    Encoder(#[from] ModelError),
    #[error("a search task failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

#[derive(Clone)]
pub enum Method {
    Bm25,
    /// Exact search by cosine similarity.
    Dense {
        encoder: Encoder,
        query_prefix: String,
        passage_prefix: String,
    },
}

pub(crate) struct Index {
    passages: Arc<[Passage]>,
    ranker: Ranker,
}

enum Ranker {
    Bm25(Arc<Bm25>),
    Dense { encoder: Encoder, query_prefix: String, embeddings: Arc<[Embedding]> },
}

impl Index {
    pub async fn build(passages: Vec<Passage>, method: Method) -> Result<Self, RetrieverError> {
        let passages: Arc<[Passage]> = passages.into();
        let ranker = match method {
            Method::Bm25 => {
                let passages = passages.clone();
                Ranker::Bm25(tokio::task::spawn_blocking(move || Bm25::build(&passages)).await??.into())
            }
            Method::Dense { encoder, query_prefix, passage_prefix } => {
                let mut embeddings = Vec::new();
                for batch in passages.chunks(EMBEDDING_BATCH) {
                    let texts = batch.iter().map(|passage| format!("{passage_prefix}{}", passage.text));
                    embeddings.extend(encoder.embed(texts.collect()).await?);
                }
                Ranker::Dense { encoder, query_prefix, embeddings: embeddings.into() }
            }
        };
        Ok(Self { passages, ranker })
    }

    pub async fn search(&self, query: String, top_k: usize) -> Result<Vec<(Passage, f32)>, RetrieverError> {
        let top_k = top_k.min(self.passages.len());
        let ranked = match &self.ranker {
            _ if top_k == 0 => Vec::new(),
            Ranker::Bm25(bm25) => {
                let bm25 = bm25.clone();
                tokio::task::spawn_blocking(move || bm25.search(&query, top_k)).await??
            }
            Ranker::Dense { encoder, query_prefix, embeddings } => {
                let query = encoder.embed(vec![format!("{query_prefix}{query}")]).await?.remove(0);
                let embeddings = embeddings.clone();
                tokio::task::spawn_blocking(move || nearest(&query, &embeddings, top_k)).await?
            }
        };
        Ok(ranked.into_iter().map(|(position, score)| (self.passages[position].clone(), score)).collect())
    }
}

fn nearest(query: &Embedding, embeddings: &[Embedding], top_k: usize) -> Vec<(usize, f32)> {
    let best_first = |left: &(usize, f32), right: &(usize, f32)| right.1.total_cmp(&left.1).then(left.0.cmp(&right.0));
    let mut scored: Vec<(usize, f32)> = embeddings.iter().map(|each| each.cosine(query)).enumerate().collect();
    scored.select_nth_unstable_by(top_k - 1, best_first);
    scored.truncate(top_k);
    scored.sort_unstable_by(best_first);
    scored
}
