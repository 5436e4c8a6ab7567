//! Indexes on disk: building, resuming, searching and refusing them.

use std::fs;
use std::path::Path;

use forage_core::example::Passage;
use forage_retriever_svc::disk::{BuildSettings, Builder, DiskIndex};
use forage_retriever_svc::graph::{Graph, Precision};
use forage_retriever_svc::{Corpus, Method, RetrieverError};

use super::retriever::{CORPUS, scored};
use super::{serve_corpus, serve_retriever};
use crate::support::*;

const PASSAGES: usize = 700;
const PART_PASSAGES: usize = 300;

/// Passages of random two-letter words.
fn corpus() -> Vec<Passage> {
    let word =
        |token: &u32| format!("{}{} ", char::from(b'b' + (token % 20) as u8), char::from(b'b' + (token / 20) as u8));
    let text = |id: usize| random_tokens(id as u64, 4 + id % 9).iter().map(word).collect();
    (0..PASSAGES).map(|id| Passage { id: format!("p{id}"), text: text(id) }).collect()
}

async fn dense() -> Method {
    Method::load(&dense_spec(&tiny_contriever()), 1).await.unwrap()
}

/// Builds an index of the corpus. It stops after `count` passages, as a killed build would.
fn build(
    folder: &Path,
    method: &Method,
    precision: Precision,
    shard: &str,
    count: usize,
) -> Result<(), RetrieverError> {
    let settings = BuildSettings {
        method: method.clone(),
        precision,
        part_passages: PART_PASSAGES as u64,
        shard: shard.parse().unwrap(),
    };
    let mut builder = Builder::open(folder, "checksum".into(), PASSAGES as u64, settings)?;
    for passage in corpus().into_iter().take(count) {
        builder.push(passage)?;
    }
    Ok(())
}

/// How well an index agrees with exact search.
struct Agreement {
    /// The share of the exact top 5 that the index finds.
    recall: f64,
    /// The largest relative error in a score.
    error: f32,
}

async fn against_exact_search(folder: &Path, method: Method) -> Agreement {
    let (_exact_server, exact) = serve_retriever(method.clone(), Some(corpus()), 0).await;
    let index = DiskIndex::open(folder, method.clone()).unwrap();
    let (_disk_server, disk) = serve_corpus(method, Some(Corpus::Disk(index)), 0).await;
    let mut found = 0;
    let mut total = 0;
    let mut error = 0.0_f32;
    for passage in corpus().iter().step_by(35) {
        let query = &passage.text[..11];
        let expected = scored(&exact, &CORPUS, query, 5).await.unwrap();
        let actual = scored(&disk, &CORPUS, query, 5).await.unwrap();
        total += expected.len();
        for (text, score) in actual {
            if let Some((_, exact_score)) = expected.iter().find(|(other, _)| *other == text) {
                found += 1;
                error = error.max((score / exact_score - 1.0).abs());
            }
        }
    }
    Agreement { recall: found as f64 / total as f64, error }
}

#[tokio::test]
async fn bm25_shards_copied_together_score_as_one_index() {
    let first = tempfile::tempdir().unwrap();
    let second = tempfile::tempdir().unwrap();
    build(first.path(), &Method::Bm25, Precision::F16, "1/2", PASSAGES).unwrap();
    build(second.path(), &Method::Bm25, Precision::F16, "2/2", PASSAGES).unwrap();
    let incomplete = DiskIndex::open(first.path(), Method::Bm25).err().unwrap().to_string();
    assert!(incomplete.contains("part 1 of its 3 is not built"), "{incomplete}");
    copy_folder(second.path(), first.path());
    let Agreement { recall, error } = against_exact_search(first.path(), Method::Bm25).await;
    assert!(recall == 1.0, "{recall} {error}");
    assert!(error < 1e-5, "{recall} {error}");
}

#[tokio::test]
async fn dense_indexes_keep_the_order_of_inner_products_at_each_precision() {
    for (precision, least_recall, most_error) in
        [(Precision::F32, 0.99, 1e-4), (Precision::F16, 0.95, 2e-3), (Precision::I8, 0.7, 2e-2)]
    {
        let folder = tempfile::tempdir().unwrap();
        let method = dense().await;
        build(folder.path(), &method, precision, "1/1", PASSAGES).unwrap();
        let Agreement { recall, error } = against_exact_search(folder.path(), method).await;
        assert!(recall >= least_recall, "{precision:?}: {recall} {error}");
        assert!(error < most_error, "{precision:?}: {recall} {error}");
    }
}

fn build_graph(path: &Path, count: usize) -> Graph {
    let vector = |row: usize| Ok(random_tokens(row as u64, 4).iter().map(|&value| value as f32 - 150.0).collect());
    let built = Graph::build(path, count, Precision::F32, vector).unwrap();
    Graph::open(path, built).unwrap()
}

#[test]
fn a_small_graph_does_not_depend_on_how_threads_are_scheduled() {
    let folder = tempfile::tempdir().unwrap();
    let graph_file = |name: &str| {
        let path = folder.path().join(name);
        build_graph(&path, 2000);
        fs::read(path).unwrap()
    };
    assert!(graph_file("first") == graph_file("second"));
}

#[test]
fn a_graph_that_several_threads_build_has_every_row() {
    let folder = tempfile::tempdir().unwrap();
    let count = 19_000;
    let found = build_graph(&folder.path().join("graph"), count).search(&[1.0; 4], 2 * count).unwrap();
    // A few rows may be unreachable in any such graph. If a batch of rows were skipped, hundreds would be missing.
    assert!(found.len() > count - 100, "{}", found.len());
}

#[tokio::test]
async fn a_stopped_build_resumes_without_embedding_again() {
    let folder = tempfile::tempdir().unwrap();
    let first = dense().await;
    let second = dense().await;
    build(folder.path(), &first, Precision::F32, "1/1", PART_PASSAGES + 280).unwrap();
    build(folder.path(), &second, Precision::F32, "1/1", PASSAGES).unwrap();
    let Method::Dense(embedder) = &second else { unreachable!() };
    assert_eq!(embedder.encoder.embedded_texts(), PASSAGES - PART_PASSAGES - 256);
    assert!(against_exact_search(folder.path(), second).await.recall >= 0.99);
}

#[tokio::test]
async fn an_index_refuses_another_encoder_a_cut_file_and_a_newer_format() {
    let folder = tempfile::tempdir().unwrap();
    let method = dense().await;
    build(folder.path(), &method, Precision::I8, "1/1", PASSAGES).unwrap();
    let refusal = |method: Method| DiskIndex::open(folder.path(), method).err().unwrap().to_string();
    from_hub(E5);
    let other_encoder = Method::load(&dense_spec(E5), 1).await.unwrap();
    assert!(refusal(other_encoder).contains("and intfloat/e5-small-v2 has other weights"));
    assert!(refusal(Method::Bm25).contains("it is a dense index"));
    let mut prefixed = dense_spec(&tiny_contriever());
    prefixed.recipe.retrieval.passage_prefix = Some("passage: ".into());
    let other_prefix = Method::load(&prefixed, 1).await.unwrap();
    assert!(refusal(other_prefix).contains("its encoder was used with"));
    let other_precision = build(folder.path(), &method, Precision::F16, "1/1", 0).unwrap_err();
    assert!(other_precision.to_string().contains("another precision"));

    let vectors = folder.path().join("part-00001/vectors.usearch");
    fs::File::options().write(true).open(vectors).unwrap().set_len(99).unwrap();
    assert!(refusal(method.clone()).contains("part-00001: vectors.usearch is missing or cut short"));
    fs::write(folder.path().join("index.json"), r#"{"format": 2}"#).unwrap();
    assert!(refusal(method).contains("it has format 2"));
}
