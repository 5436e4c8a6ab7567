//! A corpus's index on disk, in parts of consecutive passages. A part is the unit of memory, of resuming and of sharding.

mod build;
mod layout;
mod part;
mod passages;

use std::path::Path;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

pub use self::build::{BuildSettings, Builder, Shard};
pub use self::layout::Manifest;
use self::layout::{GRAPH, PartRecord, part_folder, refused};
use self::passages::Passages;
use crate::bm25::Bm25;
use crate::graph::{self, Graph};
use crate::{Embedder, Hits, Method, Result, best};

pub struct DiskIndex {
    embedder: Option<Embedder>,
    parts: Arc<Parts>,
    turns: Arc<Semaphore>,
}

struct Parts {
    passages: Vec<Passages>,
    /// An index has one of these two, and the other is empty.
    words: Bm25,
    graphs: Vec<Graph>,
}

impl DiskIndex {
    pub fn open(folder: &Path, method: Method) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        let embedder = if let Method::Dense(embedder) = method { Some(embedder) } else { None };
        manifest
            .check_encoder(embedder.as_ref().map(|embedder| &embedder.record))
            .map_err(|cause| refused(folder, cause))?;
        if let Some(number) = manifest.missing_parts(folder).next() {
            let advice = "Run `forage index` again, or copy the other shards in";
            return Err(refused(folder, format!("part {number} of its {} is not built. {advice}", manifest.parts())));
        }
        let (mut passages, mut words, mut graphs) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..manifest.parts() {
            let part = part_folder(folder, number);
            match PartRecord::read(folder, &manifest, number)?.vector_length {
                Some(length) => graphs.push(Graph::open(&part.join(GRAPH), length)?),
                None => words.push(tantivy::Index::open_in_dir(&part)?),
            }
            passages.push(Passages::open(&part)?);
        }
        let parts = Parts { passages, words: Bm25::new(&words)?, graphs };
        Ok(Self { embedder, parts: parts.into(), turns: Semaphore::new(graph::threads()).into() })
    }

    pub(crate) async fn search(&self, query: String, top_k: usize) -> Result<Hits> {
        let vector = match &self.embedder {
            Some(embedder) => Some(embedder.query(&query).await?.0),
            None => None,
        };
        let (parts, turn) = (self.parts.clone(), self.turns.clone().acquire_owned().await);
        let search = move || {
            let _turn = turn;
            let ranked = match vector {
                Some(vector) => parts.nearest(&vector, top_k)?,
                None => parts.words.search(&query, top_k)?,
            };
            ranked
                .into_iter()
                .map(|((part, position), score)| Ok((parts.passages[part].get(position)?, score)))
                .collect()
        };
        spawn_blocking(search).await?
    }
}

impl Parts {
    fn nearest(&self, query: &[f32], top_k: usize) -> Result<Vec<((usize, usize), f32)>> {
        let mut found = Vec::new();
        for (part, graph) in self.graphs.iter().enumerate() {
            found.extend(graph.search(query, top_k)?.into_iter().map(|(position, score)| ((part, position), score)));
        }
        Ok(best(found, top_k))
    }
}
