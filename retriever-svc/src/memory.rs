//! A profile or a small corpus, searched exactly and in memory.

use std::sync::Arc;

use forage_core::example::Passage;
use forage_model::encoder::Embedding;
use tantivy::directory::RamDirectory;
use tokio::task::spawn_blocking;

use crate::bm25::{Bm25, Bm25Writer};
use crate::{Embedder, Hits, Method, Result, best};

/// Passages per call to the encoder, so that queries are not kept waiting behind a large profile.
const EMBEDDING_BATCH: usize = 256;

pub struct MemoryIndex {
    passages: Arc<[Passage]>,
    ranker: Ranker,
}

enum Ranker {
    Bm25(Arc<Bm25>),
    Dense(Embedder, Arc<[Embedding]>),
}

impl MemoryIndex {
    pub async fn build(passages: Vec<Passage>, method: Method) -> Result<Self> {
        let passages: Arc<[Passage]> = passages.into();
        let ranker = match method {
            Method::Bm25 => {
                let passages = passages.clone();
                Ranker::Bm25(spawn_blocking(move || index_words(&passages)).await??.into())
            }
            Method::Dense(embedder) => {
                let mut embeddings = Vec::new();
                for batch in passages.chunks(EMBEDDING_BATCH) {
                    embeddings.extend(embedder.passages(batch).await?);
                }
                Ranker::Dense(embedder, embeddings.into())
            }
        };
        Ok(Self { passages, ranker })
    }

    pub(crate) async fn search(&self, query: String, top_k: usize) -> Result<Hits> {
        let ranked = match &self.ranker {
            Ranker::Bm25(bm25) => {
                let bm25 = bm25.clone();
                let ranked = spawn_blocking(move || bm25.search(&query, top_k)).await??;
                ranked.into_iter().map(|((_, position), score)| (position, score)).collect()
            }
            Ranker::Dense(embedder, embeddings) => {
                let (query, embeddings) = (embedder.query(&query).await?, embeddings.clone());
                spawn_blocking(move || {
                    best(embeddings.iter().map(|each| each.dot(&query)).enumerate().collect(), top_k)
                })
                .await?
            }
        };
        Ok(ranked.into_iter().map(|(position, score)| (self.passages[position].clone(), score)).collect())
    }
}

fn index_words(passages: &[Passage]) -> tantivy::Result<Bm25> {
    let mut writer = Bm25Writer::new(RamDirectory::create())?;
    passages.iter().try_for_each(|passage| writer.push(&passage.text))?;
    Bm25::new(&[writer.finish()?])
}
