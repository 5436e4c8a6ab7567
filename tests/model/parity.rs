//! Against `transformers`, through scripts/make_fixtures.py.

use forage_core::codec::Token;
use forage_core::recipe::Dtype;
use forage_model::attention::Segment;
use forage_model::decoder::Decoder;
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::text::ChatTokenizer;
use serde_json::from_value;
use tch::Tensor;

use crate::support::*;

fn check_logits(name: &str, decoder: &Decoder, tolerance: f64) {
    let fixture = &fixture_json("parity.json")[name];
    let chats: Vec<Vec<Token>> = from_value(fixture["ids"].clone()).unwrap();
    let logits =
        plain_logits(decoder, None, chats.last().unwrap()).slice(1, 0, None, fixture["stride"].as_i64().unwrap());
    assert_close(&logits, &fixture_tensors("parity.safetensors", "")[name], tolerance);
}

fn check_template(name: &str, folder: &ModelFolder) {
    let (fixture, tokenizer) = (fixture_json("parity.json"), ChatTokenizer::load(folder).unwrap());
    let chats: Vec<Vec<(String, String)>> = from_value(fixture["chats"].clone()).unwrap();
    let encode = |chat: &Vec<(String, String)>| {
        tokenizer.encode_chat(&chat.iter().map(|(role, text)| (&**role, &**text)).collect::<Vec<_>>()).unwrap()
    };
    assert_eq!(serde_json::json!(chats.iter().map(encode).collect::<Vec<_>>()), fixture[name]["ids"]);
}

#[test]
fn smollm2_logits_match_with_and_without_the_kernel() {
    check_logits("smol", &smol(), 1e-3);
    check_logits("smol", &Decoder::load(&from_hub(SMOL), Placement::CPU).unwrap(), 1e-3);
}

#[test]
fn sharded_qwen2_logits_match_with_and_without_the_kernel() {
    check_logits("tiny", &tiny(true), 1e-3);
    check_logits("tiny", &tiny(false), 1e-3);
}

#[test]
fn bf16_logits_are_near() {
    check_logits("tiny", &Decoder::load(&tiny_folder(), Placement::new("cpu", Dtype::Bf16).unwrap()).unwrap(), 0.15);
}

#[test]
fn chat_templates_give_the_same_ids() {
    check_template("smol", &from_hub(SMOL));
    check_template("tiny", &tiny_folder());
}

#[tokio::test]
async fn e5_embeddings_match_in_a_padded_batch() {
    let texts = from_value(fixture_json("parity.json")["texts"].clone()).unwrap();
    let embeddings: Vec<Vec<f32>> = encoder(E5).embed(texts).await.unwrap().into_iter().map(|each| each.0).collect();
    assert_close(&Tensor::from_slice2(&embeddings), &fixture_tensors("parity.safetensors", "")["e5"], 1e-3);
}

/// The head's backward is deep enough to go in several blocks.
#[test]
fn the_matrix_kernels_gradient_matches_libtorchs() {
    let [kernel, libtorch] = [smol(), Decoder::load(&from_hub(SMOL), Placement::CPU).unwrap()].map(|decoder| {
        let hidden = decoder.embed(&random_tokens(1, 7)).set_requires_grad(true);
        decoder.logits(&hidden).logsumexp(1, false).sum(tch::Kind::Float).backward();
        hidden.grad()
    });
    assert_close(&kernel, &libtorch, 1e-4 * libtorch.abs().max().double_value(&[]));
}

#[test]
fn the_matrix_kernel_matches_libtorch_at_every_tile_size() {
    let (kernel, libtorch) = (tiny(true), tiny(false));
    for rows in (1..=17).chain([70, 241, 500]) {
        let hidden = libtorch.embed(&random_tokens(rows, rows as usize));
        assert_close(&kernel.logits(&hidden), &libtorch.logits(&hidden), 1e-5);
    }
}

/// A trained model's scores are far apart, so the running softmax rescales often. Few queries make narrow tiles.
#[test]
fn attention_over_many_blocks_of_keys_matches_libtorch_and_has_the_same_bits_in_any_tiles() {
    let tokens = random_tokens(1, 230);
    let run = |decoder: &Decoder, queries: usize| {
        let ends = (1..=tokens.len() / queries).map(|count| (count * queries) as u32);
        let pass = decoder.pass(&ends.map(|end| Segment { queries, slots: (0..end).collect() }).collect::<Vec<_>>());
        let input = decoder.embed(&tokens).set_requires_grad(true);
        let output = (0..6).fold(input.shallow_clone(), |hidden, layer| decoder.layer(layer, &hidden, None, &pass));
        decoder.features(&output).sin().sum(tch::Kind::Float).backward();
        [output.detach(), input.grad()]
    };
    let expected = run(&Decoder::load(&from_hub(SMOL), Placement::CPU).unwrap(), tokens.len());
    let [wide, narrow] = [tokens.len(), 1].map(|queries| run(&smol(), queries));
    assert!(wide[0].equal(&narrow[0]));
    for (actual, expected) in wide.iter().chain(&narrow).zip(expected.iter().cycle()) {
        let error = ((actual - expected).norm() / expected.norm()).double_value(&[]);
        assert!(error < 1e-4, "{error}");
    }
}
