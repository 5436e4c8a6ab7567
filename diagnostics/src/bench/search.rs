//! Building and searching the indexes on disk.

use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use forage_common::failure::Failure;
use forage_core::example::Passage;
use forage_core::seed::Seed;
use forage_model::encoder::Embedding;
use forage_proto::v1::search_request::Scope;
use forage_proto::v1::{self, SearchRequest};
use forage_retriever_svc::disk::{BuildSettings, Builder, DiskIndex, Shard};
use forage_retriever_svc::graph::{Graph, Precision};
use forage_retriever_svc::{Corpus, Method, Retriever};
use forage_service::client;
use forage_service::server::Server;
use forage_standalone::index::PART_PASSAGES;
use rand::Rng;
use serde_json::{Value, json};

use super::measuring::{percentile, timed};
use super::words::Words;

/// As in the Wikipedia corpora that the papers search.
const PASSAGE_WORDS: usize = 100;
const QUERIES: usize = 1000;
/// e5-small-v2's.
const DIMENSIONS: usize = 384;
const CLUSTER_SIZE: usize = 200;
const RECALL_DEPTH: usize = 10;

pub async fn bm25(folder: &Path, passages: usize) -> Result<Value, Failure> {
    let settings = BuildSettings {
        method: Method::Bm25,
        precision: Precision::F16,
        part_passages: PART_PASSAGES,
        shard: Shard::WHOLE,
    };
    let (mut builder, mut words) =
        (Builder::open(folder, String::new(), passages as u64, settings)?, Words::new("corpus"));
    let push = |id: usize| builder.push(Passage { id: id.to_string(), text: words.text(PASSAGE_WORDS) }).map(drop);
    let (built, build_seconds) = timed(|| (0..passages).try_for_each(push));
    built?;

    let retriever = Retriever::new(Method::Bm25, Some(Corpus::Disk(DiskIndex::open(folder, Method::Bm25)?)), 0);
    let server = Server::on_loopback(retriever.into_server()).await?;
    let (mut client, mut words) = (client::retriever(server.pool()), Words::new("queries"));
    let (mut milliseconds, mut hits) = (Vec::new(), 0);
    for length in (4..=14).cycle().take(QUERIES) {
        let request = SearchRequest {
            query: words.text(length),
            top_k: 3,
            job_id: String::new(),
            scope: Some(Scope::Corpus(v1::Corpus {})),
        };
        let started = Instant::now();
        hits += client.search(request).await?.into_inner().hits.len();
        milliseconds.push(1e3 * started.elapsed().as_secs_f64());
    }
    Ok(json!({
        "passages": passages,
        "build_seconds": build_seconds,
        "disk_mb": size_on_disk(folder).map_err(Failure::run)? / 1_000_000,
        "hits_per_query": hits as f64 / QUERIES as f64,
        "median_ms": percentile(&mut milliseconds, 0.5),
        "p99_ms": percentile(&mut milliseconds, 0.99),
    }))
}

pub fn dense(folder: &Path, vectors: usize, precision: Precision) -> Result<Value, Failure> {
    let (path, clusters) = (folder.join("graph"), vectors.div_ceil(CLUSTER_SIZE));
    let stored = |row: usize| clustered("passage", row, clusters);
    let (length, build_seconds) = timed(|| Graph::build(&path, vectors, precision, |row| Ok(stored(row).0)));
    let graph = Graph::open(&path, length?)?;

    let queries: Vec<Embedding> = (0..QUERIES / 2).map(|row| clustered("query", row, clusters)).collect();
    let (mut milliseconds, mut found) = (Vec::new(), 0);
    for (query, exact) in queries.iter().zip(exact_search(&queries, (0..vectors).map(stored))) {
        let (nearest, seconds) = timed(|| graph.search(&query.0, RECALL_DEPTH));
        found += nearest?.iter().filter(|(row, _)| exact.iter().any(|(best, _)| best == row)).count();
        milliseconds.push(1e3 * seconds);
    }
    Ok(json!({
        "vectors": vectors,
        "precision": precision,
        "build_seconds": build_seconds,
        "disk_mb": size_on_disk(folder).map_err(Failure::run)? / 1_000_000,
        "recall_at_10": found as f64 / (queries.len() * RECALL_DEPTH.min(vectors)) as f64,
        "median_ms": percentile(&mut milliseconds, 0.5),
        "p99_ms": percentile(&mut milliseconds, 0.99),
    }))
}

/// A unit vector: its cluster's centre, plus noise as long as the centre.
fn clustered(kind: &str, row: usize, clusters: usize) -> Embedding {
    let mut own = Seed::new(1).with(kind).at(row as u64).rng();
    let mut centre = Seed::new(1).with("centre").at(own.random_range(0..clusters as u64)).rng();
    let vector = Embedding((0..DIMENSIONS).map(|_| centre.random::<f32>() + own.random::<f32>() - 1.0).collect());
    let length = vector.dot(&vector).sqrt();
    Embedding(vector.0.into_iter().map(|value| value / length).collect())
}

/// Each query's best rows, without holding the vectors.
fn exact_search(queries: &[Embedding], vectors: impl Iterator<Item = Embedding>) -> Vec<Vec<(usize, f32)>> {
    let mut all: Vec<Vec<(usize, f32)>> = vec![Vec::new(); queries.len()];
    for (row, vector) in vectors.enumerate() {
        for (query, best) in queries.iter().zip(&mut all) {
            let score = query.dot(&vector);
            best.insert(best.partition_point(|&(_, other)| other >= score), (row, score));
            best.truncate(RECALL_DEPTH);
        }
    }
    all
}

fn size_on_disk(path: &Path) -> io::Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| size_on_disk(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
