//! BERTScore and Contriever, against the Python packages.

use std::fs;

use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;
use forage_model::encoder::BertScorer;
use forage_retriever_svc::Method;
use serde_json::from_value;
use tch::Tensor;

use crate::support::*;

#[tokio::test]
async fn bertscore_matches_the_package() {
    let fixture = fixture_json("encoders.json");
    let pairs: Vec<(String, Vec<String>)> = from_value(fixture["pairs"].clone()).unwrap();
    // RoBERTa's layer is left for Forage to know.
    for (model, layer) in [(MINILM, Some(4)), ("FacebookAI/roberta-base", None)] {
        let mut recipe = Recipe::default();
        from_hub(model);
        recipe.eval.bertscore_model = Some(model.into());
        recipe.eval.bertscore_layer = layer;
        let scorer = BertScorer::load(&JobSpec::of_recipe(recipe)).await.unwrap().unwrap();
        let mut scores = Vec::new();
        for (candidate, references) in pairs.clone() {
            scores.push(scorer.best_f1(candidate, references).await.unwrap());
        }
        let expected: Vec<f64> = from_value(fixture["bertscore"][model]["f1"].clone()).unwrap();
        assert_close(&Tensor::from_slice(&scores), &Tensor::from_slice(&expected), 1e-3);
        assert_eq!(scorer.best_f1(" ".into(), pairs[0].1.clone()).await.unwrap(), 0.0);
    }
}

#[tokio::test]
async fn contrievers_pickled_weights_load_and_its_preset_leaves_embeddings_raw() {
    let Method::Dense(embedder) = Method::load(&dense_spec(&tiny_contriever()), 1).await.unwrap() else {
        unreachable!()
    };
    let texts = from_value(fixture_json("encoders.json")["contriever_texts"].clone()).unwrap();
    let embeddings: Vec<Vec<f32>> =
        embedder.encoder.embed(texts).await.unwrap().into_iter().map(|each| each.0).collect();
    let expected = fixture_tensors("contriever.safetensors", "");
    assert_close(&Tensor::from_slice2(&embeddings), &expected["embeddings"], 1e-4);
    assert_eq!(embedder.record.spec.query_prefix, "");
}

#[tokio::test]
async fn damaged_pickled_weights_are_named() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(tiny_contriever().as_ref(), folder.path());
    let weights = folder.path().join("pytorch_model.bin");
    let whole = fs::read(&weights).unwrap();
    for length in [0, 100, whole.len() - 30] {
        fs::write(&weights, &whole[..length]).unwrap();
        let error = Method::load(&dense_spec(folder.path().to_str().unwrap()), 1).await.err().unwrap();
        assert!(error.to_string().contains("pytorch_model.bin: "), "{error}");
    }
}
