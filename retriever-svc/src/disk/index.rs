//! Opens a finished index on disk, and searches it.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::layout::{GRAPH_FILE, Manifest, PartRecord, part_folder};
use super::passages::PassageReader;
use crate::bm25::Bm25;
use crate::error::{Result, refused};
use crate::graph::{self, Graph};
use crate::method::{Embedder, Method};
use crate::ranking::{Address, Hits, Scored, keep_top_k};

/// An index that `forage index` built, open for searching.
pub struct DiskIndex {
    /// A BM25 index has `None`.
    embedder: Option<Embedder>,
    parts: Arc<Parts>,
    /// Limits the searches that run at once to the number that a graph supports.
    search_permits: Arc<Semaphore>,
}

impl DiskIndex {
    /// Opens the index in `folder`. It must be complete, and must have been built with `method`.
    pub fn open(folder: &Path, method: Method) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        let embedder = method.embedder().cloned();
        let encoder = embedder.as_ref().map(|embedder| &embedder.record);
        manifest.check_encoder(encoder).map_err(|cause| refused(folder, cause))?;
        if let Some(number) = manifest.missing_parts(folder).next() {
            let advice = "Run `forage index` again, or copy the other shards in";
            return Err(refused(folder, format!("part {number} of its {} is not built. {advice}", manifest.parts())));
        }
        Ok(Self {
            embedder,
            parts: Arc::new(Parts::open(folder, &manifest)?),
            search_permits: Arc::new(Semaphore::new(graph::max_threads())),
        })
    }

    pub(crate) async fn search(&self, query: String, top_k: usize) -> Result<Hits> {
        let query_embedding = match &self.embedder {
            Some(embedder) => Some(embedder.embed_query(&query).await?),
            None => None,
        };
        let parts = self.parts.clone();
        let permit = self.search_permits.clone().acquire_owned().await;
        let search = move || {
            // The blocking task holds the permit, because it keeps running even if the caller goes away.
            let _permit = permit;
            let ranked = match query_embedding {
                Some(embedding) => parts.search_graphs(&embedding.0, top_k)?,
                None => parts.bm25.search(&query, top_k)?,
            };
            parts.read_hits(ranked)
        };
        spawn_blocking(search).await?
    }
}

/// The open files of every part.
struct Parts {
    passages: Vec<PassageReader>,
    /// In a dense index this has no parts.
    bm25: Bm25,
    /// In a BM25 index this is empty.
    graphs: Vec<Graph>,
}

impl Parts {
    fn open(index_folder: &Path, manifest: &Manifest) -> Result<Self> {
        let mut passages = Vec::new();
        let mut bm25_parts = Vec::new();
        let mut graphs = Vec::new();
        for number in 0..manifest.parts() {
            let folder = part_folder(index_folder, number);
            let record = PartRecord::read_and_verify(index_folder, manifest, number)?;
            match record.vector_length {
                Some(common_norm) => graphs.push(Graph::open(&folder.join(GRAPH_FILE), common_norm)?),
                None => bm25_parts.push(tantivy::Index::open_in_dir(&folder)?),
            }
            passages.push(PassageReader::open(&folder)?);
        }
        Ok(Self { passages, bm25: Bm25::new(&bm25_parts)?, graphs })
    }

    /// Searches each part's graph, and merges the results.
    fn search_graphs(&self, query: &[f32], top_k: usize) -> Result<Vec<Scored>> {
        let mut candidates = Vec::new();
        for (part, graph) in self.graphs.iter().enumerate() {
            for (position, score) in graph.search(query, top_k)? {
                candidates.push(Scored { address: Address { part, position }, score });
            }
        }
        Ok(keep_top_k(candidates, top_k))
    }

    /// Reads the passage of each result from disk.
    fn read_hits(&self, ranked: Vec<Scored>) -> Result<Hits> {
        let mut hits = Vec::with_capacity(ranked.len());
        for Scored { address, score } in ranked {
            let passage = self.passages[address.part].get(address.position)?;
            hits.push((passage, score));
        }
        Ok(hits)
    }
}
