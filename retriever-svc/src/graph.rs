//! Approximate search for the largest inner products, on a memory-mapped HNSW graph.
//!
//! The graph compares by cosine, which ignores scale, so each vector can fill the range of 8 bits. To keep the order of
//! inner products, every passage gains a coordinate that brings it to one common length, and a query gains a 0.

use std::io;
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};
use usearch::{Index, IndexOptions, MetricKind, ScalarKind};

use crate::{Result, RetrieverError};

const NEIGHBORS: usize = 24;
/// Candidates kept while adding a vector, and while searching.
const BUILD_BEAM: usize = 128;
const SEARCH_BEAM: usize = 128;
/// Vectors that attach to one which another thread is still adding can be cut off from the rest. That is likely only
/// while the graph is small, or if they are alike, as neighbouring passages are. So one thread adds the first rows, and
/// after that each takes a run of them.
const FIRST_ROWS: usize = 16_384;
const RUN: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    F32,
    F16,
    I8,
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        serde_json::from_value(text.into()).map_err(|_| "expected f32, f16 or i8")
    }
}

pub struct Graph {
    index: Index,
    /// The common length.
    length: f32,
}

fn failed(cause: impl ToString) -> RetrieverError {
    RetrieverError::Graph(cause.to_string())
}

fn as_text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| RetrieverError::Refused(format!("{}: the path must be valid UTF-8", path.display())))
}

fn norm(vector: &[f32]) -> f32 {
    vector.iter().map(|value| value * value).sum::<f32>().sqrt()
}

fn to_bytes(vector: &[f32]) -> Vec<i8> {
    let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    vector.iter().map(|value| (value / largest * 127.0).round() as i8).collect()
}

/// The searches that one graph can run at once.
pub(crate) fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Graph {
    /// Saves a graph of the `count` vectors that `read` gives, and returns the length that [`Self::open`] needs.
    pub fn build(
        path: &Path,
        count: usize,
        precision: Precision,
        read: impl Fn(usize) -> io::Result<Vec<f32>> + Sync,
    ) -> Result<f32> {
        let length = (0..count).try_fold(0.0_f32, |longest, row| read(row).map(|vector| longest.max(norm(&vector))))?;
        let options = IndexOptions {
            dimensions: read(0)?.len() + 1,
            metric: MetricKind::Cos,
            quantization: match precision {
                Precision::F32 => ScalarKind::F32,
                Precision::F16 => ScalarKind::F16,
                Precision::I8 => ScalarKind::I8,
            },
            connectivity: NEIGHBORS,
            expansion_add: BUILD_BEAM,
            ..IndexOptions::default()
        };
        let (index, next) = (Index::new(&options).map_err(failed)?, AtomicUsize::new(FIRST_ROWS));
        index.reserve_capacity_and_threads(count, threads()).map_err(failed)?;
        let add = |row: usize| {
            let mut vector = read(row)?;
            vector.push((length.powi(2) - norm(&vector).powi(2)).max(0.0).sqrt());
            let added = if precision == Precision::I8 {
                index.add(row as u64, &to_bytes(&vector))
            } else {
                index.add(row as u64, &vector)
            };
            added.map_err(failed)
        };
        (0..count.min(FIRST_ROWS)).try_for_each(add)?;
        let work = || {
            std::iter::repeat_with(|| next.fetch_add(RUN, Ordering::Relaxed))
                .flat_map(|first| first..first + RUN)
                .take_while(|&row| row < count)
                .try_for_each(add)
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads()).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|_| Err(failed("a thread panicked"))))
        })?;
        index.save(as_text(path)?).map_err(failed)?;
        Ok(length)
    }

    pub fn open(path: &Path, length: f32) -> Result<Self> {
        let index = Index::restore_view(as_text(path)?).map_err(failed)?;
        index.change_expansion_search(SEARCH_BEAM);
        Ok(Self { index, length })
    }

    /// Rows and their inner products with `query`, best first.
    pub fn search(&self, query: &[f32], top_k: usize) -> Result<Vec<(usize, f32)>> {
        let (extended, count) = ([query, &[0.0]].concat(), top_k.min(self.index.size()));
        let found = if self.index.scalar_kind() == ScalarKind::I8 {
            self.index.search(&to_bytes(&extended), count)
        } else {
            self.index.search(&extended, count)
        };
        let (found, scale) = (found.map_err(failed)?, norm(query) * self.length);
        Ok(found
            .keys
            .into_iter()
            .zip(found.distances)
            .map(|(row, distance)| (row as usize, (1.0 - distance) * scale))
            .collect())
    }
}
