//! Loading a model: what is refused, and with which message.

use std::fs;
use std::path::Path;

use forage_core::recipe::Dtype;
use forage_model::decoder::Decoder;
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;

use crate::support::*;

/// The error from loading a copy of the tiny model, after `damage` has changed its folder.
fn refusal(damage: impl FnOnce(&Path)) -> String {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&tiny_folder().path, folder.path());
    damage(folder.path());
    Decoder::load(&ModelFolder::local(folder.path()), Placement::CPU).err().unwrap().to_string()
}

#[test]
fn a_config_that_does_not_fit_names_the_cause() {
    let cases = [
        (
            "\"qwen2\"",
            "\"gpt2\"",
            "config.json: unsupported architecture: model_type is \"gpt2\", not one of llama, qwen2",
        ),
        ("\"default\"", "\"yarn\"", "config.json: unsupported architecture: RoPE scaling of type \"yarn\""),
        ("\"num_hidden_layers\": 2", "\"num_hidden_layers\": 3", "the weights have no tensor model.layers.2."),
        (
            "\"intermediate_size\": 96",
            "\"intermediate_size\": 80",
            "gate_proj.weight: its shape is [96, 64], but config.json implies [80, 64]",
        ),
        ("\"num_attention_heads\": 4", "\"num_attention_heads\": 0", "config.json: a size is 0"),
        ("\"hidden_size\"", "\"width\"", "config.json: missing field `hidden_size`"),
    ];
    for (from, to, expected) in cases {
        let message = refusal(|folder| {
            let config = folder.join("config.json");
            fs::write(&config, fs::read_to_string(&config).unwrap().replace(from, to)).unwrap();
        });
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_missing_or_truncated_shard_is_named() {
    const SHARD: &str = "model-00002-of-00003.safetensors";
    let message = refusal(|folder| fs::remove_file(folder.join(SHARD)).unwrap());
    assert!(message.contains(&format!("{SHARD}: No such file")));
    for length in [0, 20, 30_000] {
        let message = refusal(|folder| {
            let shard = fs::File::options().write(true).open(folder.join(SHARD)).unwrap();
            shard.set_len(length).unwrap();
        });
        assert!(message.contains(SHARD), "{message}");
        assert!(message.contains("truncated") || message.contains("not a safetensors"), "{message}");
    }
}

#[test]
fn an_unknown_or_absent_device_is_an_error() {
    let unknown = Placement::new("gpu", Dtype::F32).unwrap_err();
    assert!(unknown.to_string().contains("expected cpu, cuda or cuda:N"));
    let absent = Placement::new("cuda:99", Dtype::F32).unwrap_err();
    assert!(absent.to_string().contains("CUDA"));
}

#[test]
fn a_thread_keeps_its_cores_whatever_another_asks_for() {
    forage_model::thread::use_cores(3);
    let decoder = tiny(true);
    std::thread::spawn(|| forage_model::thread::use_cores(1)).join().unwrap();
    let _logits = plain_logits(&decoder, None, &random_tokens(1, 100));
    assert_eq!(tch::get_num_threads(), 3);
}
