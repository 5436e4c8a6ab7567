//! Logits, chat templates and embeddings against `transformers`, and the CPU kernels against libtorch.
//! scripts/make_fixtures.py writes the expected values.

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
    // The fixture keeps only every `stride`-th entry of the vocabulary.
    let stride = fixture["stride"].as_i64().unwrap();
    let logits = plain_logits(decoder, None, chats.last().unwrap()).slice(1, 0, None, stride);
    assert_close(&logits, &fixture_tensors("parity.safetensors", "")[name], tolerance);
}

fn check_template(name: &str, folder: &ModelFolder) {
    let fixture = fixture_json("parity.json");
    let tokenizer = ChatTokenizer::load(folder).unwrap();
    let chats: Vec<Vec<(String, String)>> = from_value(fixture["chats"].clone()).unwrap();
    let mut ids = Vec::new();
    for chat in &chats {
        let messages: Vec<(&str, &str)> = chat.iter().map(|(role, text)| (role.as_str(), text.as_str())).collect();
        ids.push(tokenizer.encode_chat(&messages).unwrap());
    }
    assert_eq!(serde_json::json!(ids), fixture[name]["ids"]);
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
    let placement = Placement::new("cpu", Dtype::Bf16).unwrap();
    check_logits("tiny", &Decoder::load(&tiny_folder(), placement).unwrap(), 0.15);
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
    let gradient = |decoder: Decoder| {
        let hidden = decoder.embed(&random_tokens(1, 7)).set_requires_grad(true);
        decoder.logits(&hidden).logsumexp(1, false).sum(tch::Kind::Float).backward();
        hidden.grad()
    };
    let kernel = gradient(smol());
    let libtorch = gradient(Decoder::load(&from_hub(SMOL), Placement::CPU).unwrap());
    assert_close(&kernel, &libtorch, 1e-4 * libtorch.abs().max().double_value(&[]));
}

#[test]
fn the_matrix_kernel_matches_libtorch_at_every_tile_size() {
    let kernel = tiny(true);
    let libtorch = tiny(false);
    for rows in (1..=17).chain([70, 241, 500]) {
        let hidden = libtorch.embed(&random_tokens(rows, rows as usize));
        assert_close(&kernel.logits(&hidden), &libtorch.logits(&hidden), 1e-5);
    }
}

struct PassResult {
    output: Tensor,
    input_gradient: Tensor,
}

/// Runs six layers forward and backward, with the tokens split into segments of `queries` tokens.
fn run_six_layers(decoder: &Decoder, tokens: &[Token], queries: usize) -> PassResult {
    let ends = (1..=tokens.len() / queries).map(|count| (count * queries) as u32);
    let segments: Vec<Segment> = ends.map(|end| Segment { queries, slots: (0..end).collect() }).collect();
    let pass = decoder.pass(&segments);
    let input = decoder.embed(tokens).set_requires_grad(true);
    let mut hidden = input.shallow_clone();
    for layer in 0..6 {
        hidden = decoder.layer(layer, &hidden, None, &pass);
    }
    decoder.features(&hidden).sin().sum(tch::Kind::Float).backward();
    PassResult { output: hidden.detach(), input_gradient: input.grad() }
}

/// A trained model's scores are far apart, so the running softmax rescales often. Few queries make narrow tiles.
#[test]
fn attention_over_many_blocks_of_keys_matches_libtorch_and_has_the_same_bits_in_any_tiles() {
    let tokens = random_tokens(1, 230);
    let expected = run_six_layers(&Decoder::load(&from_hub(SMOL), Placement::CPU).unwrap(), &tokens, tokens.len());
    let wide = run_six_layers(&smol(), &tokens, tokens.len());
    let narrow = run_six_layers(&smol(), &tokens, 1);
    assert!(wide.output.equal(&narrow.output));
    for actual in [wide, narrow] {
        let output_error = relative_error(&actual.output, &expected.output);
        assert!(output_error < 1e-4, "{output_error}");
        let gradient_error = relative_error(&actual.input_gradient, &expected.input_gradient);
        assert!(gradient_error < 1e-4, "{gradient_error}");
    }
}
