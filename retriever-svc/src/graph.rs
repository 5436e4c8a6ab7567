//! Finds the largest inner products approximately, on a memory-mapped HNSW graph.
//!
//! The graph compares vectors by cosine. That ignores scale, so each vector can be scaled to fill the range of 8 bits.
//!
//! Cosine ranks passages as the inner product does only if they all have the same norm. So each passage's vector gets
//! one more coordinate, which raises its norm to the largest of all. A query gets a 0 there, so that its inner products
//! stay the same.

use std::io;
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};
use usearch::{Index, IndexOptions, MetricKind, ScalarKind};

use crate::error::{Result, RetrieverError, refused};

/// HNSW's `M`: the number of neighbours that a vector is linked to.
const NEIGHBORS: usize = 24;
/// HNSW's `efConstruction`: the number of candidates that are kept while a vector is added.
const EF_CONSTRUCTION: usize = 128;
/// HNSW's `efSearch`: the number of candidates that are kept during a search.
const EF_SEARCH: usize = 128;
/// The number of rows that are added by a single thread, before the others join in.
const SINGLE_THREADED_ROWS: usize = 16_384;
/// The number of consecutive rows that a thread takes at a time after that.
const ROWS_PER_CHUNK: usize = 1024;

/// The number type in which a graph stores its vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    F32,
    F16,
    I8,
}

impl Precision {
    fn scalar_kind(self) -> ScalarKind {
        match self {
            Self::F32 => ScalarKind::F32,
            Self::F16 => ScalarKind::F16,
            Self::I8 => ScalarKind::I8,
        }
    }
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        serde_json::from_value(text.into()).map_err(|_| "expected f32, f16 or i8")
    }
}

/// A saved graph, open for searching.
pub struct Graph {
    index: Index,
    /// The norm that every passage's vector was raised to.
    common_norm: f32,
}

impl Graph {
    /// Builds a graph of the vectors that `read` gives for the rows `0..count`, and saves it at `path`.
    ///
    /// Returns the largest of their norms, which [`Self::open`] needs.
    pub fn build(
        path: &Path,
        count: usize,
        precision: Precision,
        read: impl Fn(usize) -> io::Result<Vec<f32>> + Sync,
    ) -> Result<f32> {
        let mut common_norm = 0.0_f32;
        for row in 0..count {
            common_norm = common_norm.max(norm(&read(row)?));
        }

        let options = IndexOptions {
            dimensions: read(0)?.len() + 1,
            metric: MetricKind::Cos,
            quantization: precision.scalar_kind(),
            connectivity: NEIGHBORS,
            expansion_add: EF_CONSTRUCTION,
            ..IndexOptions::default()
        };
        let index = Index::new(&options).map_err(graph_error)?;
        index.reserve_capacity_and_threads(count, max_threads()).map_err(graph_error)?;

        add_rows_in_parallel(count, |row| {
            let vector = extend_to_norm(read(row)?, common_norm);
            let added = match precision {
                Precision::I8 => index.add(row as u64, &quantize(&vector)),
                Precision::F32 | Precision::F16 => index.add(row as u64, &vector),
            };
            added.map_err(graph_error)
        })?;
        index.save(path_as_str(path)?).map_err(graph_error)?;
        Ok(common_norm)
    }

    /// Maps a saved graph into memory. `common_norm` is what [`Self::build`] returned.
    pub fn open(path: &Path, common_norm: f32) -> Result<Self> {
        let index = Index::restore_view(path_as_str(path)?).map_err(graph_error)?;
        index.change_expansion_search(EF_SEARCH);
        Ok(Self { index, common_norm })
    }

    /// The `top_k` rows with the largest inner products with `query`, each with that product, best first.
    pub fn search(&self, query: &[f32], top_k: usize) -> Result<Vec<(usize, f32)>> {
        let extended_query = [query, &[0.0]].concat();
        let count = top_k.min(self.index.size());
        let matches = if self.index.scalar_kind() == ScalarKind::I8 {
            self.index.search(&quantize(&extended_query), count)
        } else {
            self.index.search(&extended_query, count)
        };
        let matches = matches.map_err(graph_error)?;

        let product_of_norms = norm(query) * self.common_norm;
        let mut rows = Vec::with_capacity(matches.keys.len());
        for (row, distance) in matches.keys.into_iter().zip(matches.distances) {
            let cosine = 1.0 - distance;
            rows.push((row as usize, cosine * product_of_norms));
        }
        Ok(rows)
    }
}

/// The number of threads that may use one graph at the same time.
pub(crate) fn max_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Calls `add_row` for each row in `0..count`, on all cores.
///
/// A vector that links to one which another thread is still adding can be cut off from the rest of the graph. That is
/// likely only while the graph is small, or when the two are alike, as neighbouring passages are. So one thread adds
/// the first rows alone, and after that each thread takes a whole chunk of consecutive rows.
fn add_rows_in_parallel(count: usize, add_row: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    for row in 0..count.min(SINGLE_THREADED_ROWS) {
        add_row(row)?;
    }

    let next_chunk_start = AtomicUsize::new(SINGLE_THREADED_ROWS);
    let add_chunks = || -> Result<()> {
        loop {
            let start = next_chunk_start.fetch_add(ROWS_PER_CHUNK, Ordering::Relaxed);
            if start >= count {
                return Ok(());
            }
            for row in start..count.min(start + ROWS_PER_CHUNK) {
                add_row(row)?;
            }
        }
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..max_threads()).map(|_| scope.spawn(add_chunks)).collect();
        for worker in workers {
            match worker.join() {
                Ok(result) => result?,
                Err(_) => return Err(graph_error("a thread panicked")),
            }
        }
        Ok(())
    })
}

fn norm(vector: &[f32]) -> f32 {
    vector.iter().map(|value| value * value).sum::<f32>().sqrt()
}

/// Appends the coordinate that raises the vector's norm to `target_norm`.
fn extend_to_norm(mut vector: Vec<f32>, target_norm: f32) -> Vec<f32> {
    let missing_square = target_norm.powi(2) - norm(&vector).powi(2);
    vector.push(missing_square.max(0.0).sqrt());
    vector
}

/// Scales a vector so that its largest coordinate is ±127, and rounds it.
fn quantize(vector: &[f32]) -> Vec<i8> {
    let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    vector.iter().map(|value| (value / largest * 127.0).round() as i8).collect()
}

fn graph_error(cause: impl ToString) -> RetrieverError {
    RetrieverError::Graph(cause.to_string())
}

/// usearch takes its paths as text.
fn path_as_str(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| refused(path, "the path must be valid UTF-8"))
}
