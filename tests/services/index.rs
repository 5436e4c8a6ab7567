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
const PART: usize = 300;

fn corpus() -> Vec<Passage> {
    let word =
        |token: &u32| format!("{}{} ", char::from(b'b' + (token % 20) as u8), char::from(b'b' + (token / 20) as u8));
    let text = |id: usize| random_tokens(id as u64, 4 + id % 9).iter().map(word).collect();
    (0..PASSAGES).map(|id| Passage { id: format!("p{id}"), text: text(id) }).collect()
}

async fn dense() -> Method {
    Method::load(&dense_spec(&tiny_contriever()), 1).await.unwrap()
}

/// Stops after `count` passages, as a kill would.
fn build(
    folder: &Path,
    method: &Method,
    precision: Precision,
    shard: &str,
    count: usize,
) -> Result<(), RetrieverError> {
    let settings =
        BuildSettings { method: method.clone(), precision, part_passages: PART as u64, shard: shard.parse().unwrap() };
    let mut builder = Builder::open(folder, "checksum".into(), PASSAGES as u64, settings)?;
    corpus().into_iter().take(count).try_for_each(|passage| builder.push(passage).map(drop))
}

/// The share of the exact top 5 that the index finds, and the largest relative error in a score.
async fn against_exact_search(folder: &Path, method: Method) -> (f64, f32) {
    let (_exact, exact) = serve_retriever(method.clone(), Some(corpus()), 0).await;
    let (_disk, disk) =
        serve_corpus(method.clone(), Some(Corpus::Disk(DiskIndex::open(folder, method).unwrap())), 0).await;
    let (mut found, mut total, mut error) = (0, 0, 0.0_f32);
    for query in corpus().iter().step_by(35).map(|passage| &passage.text[..11]) {
        let (expected, actual) =
            (scored(&exact, &CORPUS, query, 5).await.unwrap(), scored(&disk, &CORPUS, query, 5).await.unwrap());
        total += expected.len();
        for (text, score) in actual {
            let Some((_, exact)) = expected.iter().find(|(other, _)| *other == text) else { continue };
            (found, error) = (found + 1, error.max((score / exact - 1.0).abs()));
        }
    }
    (found as f64 / total as f64, error)
}

#[tokio::test]
async fn bm25_shards_copied_together_score_as_one_index() {
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    build(first.path(), &Method::Bm25, Precision::F16, "1/2", PASSAGES).unwrap();
    build(second.path(), &Method::Bm25, Precision::F16, "2/2", PASSAGES).unwrap();
    let incomplete = DiskIndex::open(first.path(), Method::Bm25).err().unwrap().to_string();
    assert!(incomplete.contains("part 1 of its 3 is not built"), "{incomplete}");
    copy_folder(second.path(), first.path());
    let (recall, error) = against_exact_search(first.path(), Method::Bm25).await;
    assert!(recall == 1.0 && error < 1e-5, "{recall} {error}");
}

#[tokio::test]
async fn dense_indexes_keep_the_order_of_inner_products_at_each_precision() {
    for (precision, least_recall, most_error) in
        [(Precision::F32, 0.99, 1e-4), (Precision::F16, 0.95, 2e-3), (Precision::I8, 0.7, 2e-2)]
    {
        let (folder, method) = (tempfile::tempdir().unwrap(), dense().await);
        build(folder.path(), &method, precision, "1/1", PASSAGES).unwrap();
        let (recall, error) = against_exact_search(folder.path(), method).await;
        assert!(recall >= least_recall && error < most_error, "{precision:?}: {recall} {error}");
    }
}

fn build_graph(path: &Path, count: usize) -> Graph {
    let vector = |row: usize| Ok(random_tokens(row as u64, 4).iter().map(|&value| value as f32 - 150.0).collect());
    Graph::open(path, Graph::build(path, count, Precision::F32, vector).unwrap()).unwrap()
}

#[test]
fn a_small_graph_does_not_depend_on_how_threads_are_scheduled() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| {
        build_graph(&folder.path().join(name), 2000);
        fs::read(folder.path().join(name)).unwrap()
    });
    assert!(first == second);
}

#[test]
fn a_graph_that_several_threads_build_has_every_row() {
    let (folder, count) = (tempfile::tempdir().unwrap(), 19_000);
    let found = build_graph(&folder.path().join("graph"), count).search(&[1.0; 4], 2 * count).unwrap();
    // A handful may be unreachable in any such graph. A run that no thread took would be hundreds.
    assert!(found.len() > count - 100, "{}", found.len());
}

#[tokio::test]
async fn a_stopped_build_resumes_without_embedding_again() {
    let (folder, first, second) = (tempfile::tempdir().unwrap(), dense().await, dense().await);
    build(folder.path(), &first, Precision::F32, "1/1", PART + 280).unwrap();
    build(folder.path(), &second, Precision::F32, "1/1", PASSAGES).unwrap();
    let Method::Dense(embedder) = &second else { unreachable!() };
    assert_eq!(embedder.encoder.embedded_texts(), PASSAGES - PART - 256);
    assert!(against_exact_search(folder.path(), second).await.0 >= 0.99);
}

#[tokio::test]
async fn an_index_refuses_another_encoder_a_cut_file_and_a_newer_format() {
    let (folder, method) = (tempfile::tempdir().unwrap(), dense().await);
    build(folder.path(), &method, Precision::I8, "1/1", PASSAGES).unwrap();
    let refusal = |method: Method| DiskIndex::open(folder.path(), method).err().unwrap().to_string();
    from_hub(E5);
    assert!(
        refusal(Method::load(&dense_spec(E5), 1).await.unwrap()).contains("and intfloat/e5-small-v2 has other weights")
    );
    assert!(refusal(Method::Bm25).contains("it is a dense index"));
    let mut prefixed = dense_spec(&tiny_contriever());
    prefixed.recipe.retrieval.passage_prefix = Some("passage: ".into());
    assert!(refusal(Method::load(&prefixed, 1).await.unwrap()).contains("its encoder was used with"));
    assert!(
        build(folder.path(), &method, Precision::F16, "1/1", 0).unwrap_err().to_string().contains("another precision")
    );

    fs::File::options()
        .write(true)
        .open(folder.path().join("part-00001/vectors.usearch"))
        .unwrap()
        .set_len(99)
        .unwrap();
    assert!(refusal(method.clone()).contains("part-00001: vectors.usearch is missing or cut short"));
    fs::write(folder.path().join("index.json"), r#"{"format": 2}"#).unwrap();
    assert!(refusal(method).contains("it has format 2"));
}
