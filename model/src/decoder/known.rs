//! The shapes of well-known models, for planning and measuring where the hub cannot be reached.

use serde_json::{Value, json};

/// A tuned model has the same shape as its base, so these endings of a name are ignored.
const VARIANT_SUFFIXES: [&str; 3] = ["-Instruct", "-it", "-pt"];

#[derive(PartialEq)]
enum Family {
    Llama,
    Qwen2,
    Gemma3,
}

struct KnownModel {
    name: &'static str,
    family: Family,
    hidden: u32,
    intermediate: u32,
    layers: u32,
    heads: u32,
    kv_heads: u32,
    vocabulary: u32,
    /// Whether the output layer shares its weights with the input embeddings.
    tied_embeddings: bool,
}

const KNOWN_MODELS: [KnownModel; 8] = [
    KnownModel {
        name: "HuggingFaceTB/SmolLM2-135M",
        family: Family::Llama,
        hidden: 576,
        intermediate: 1536,
        layers: 30,
        heads: 9,
        kv_heads: 3,
        vocabulary: 49_152,
        tied_embeddings: true,
    },
    KnownModel {
        name: "Qwen/Qwen2.5-0.5B",
        family: Family::Qwen2,
        hidden: 896,
        intermediate: 4864,
        layers: 24,
        heads: 14,
        kv_heads: 2,
        vocabulary: 151_936,
        tied_embeddings: true,
    },
    KnownModel {
        name: "Qwen/Qwen2.5-1.5B",
        family: Family::Qwen2,
        hidden: 1536,
        intermediate: 8960,
        layers: 28,
        heads: 12,
        kv_heads: 2,
        vocabulary: 151_936,
        tied_embeddings: true,
    },
    KnownModel {
        name: "Qwen/Qwen2.5-3B",
        family: Family::Qwen2,
        hidden: 2048,
        intermediate: 11_008,
        layers: 36,
        heads: 16,
        kv_heads: 2,
        vocabulary: 151_936,
        tied_embeddings: true,
    },
    KnownModel {
        name: "Qwen/Qwen2.5-7B",
        family: Family::Qwen2,
        hidden: 3584,
        intermediate: 18_944,
        layers: 28,
        heads: 28,
        kv_heads: 4,
        vocabulary: 152_064,
        tied_embeddings: false,
    },
    KnownModel {
        name: "Qwen/Qwen2.5-14B",
        family: Family::Qwen2,
        hidden: 5120,
        intermediate: 13_824,
        layers: 48,
        heads: 40,
        kv_heads: 8,
        vocabulary: 152_064,
        tied_embeddings: false,
    },
    KnownModel {
        name: "Qwen/Qwen2.5-32B",
        family: Family::Qwen2,
        hidden: 5120,
        intermediate: 27_648,
        layers: 64,
        heads: 40,
        kv_heads: 8,
        vocabulary: 152_064,
        tied_embeddings: false,
    },
    KnownModel {
        name: "google/gemma-3-4b",
        family: Family::Gemma3,
        hidden: 2560,
        intermediate: 10_240,
        layers: 34,
        heads: 8,
        kv_heads: 4,
        vocabulary: 262_208,
        tied_embeddings: true,
    },
];

/// A config.json with the shape of the model that has this hub id, if it is a known one.
///
/// Settings that do not affect the model's size, such as RoPE's base, are placeholders.
pub fn known_config(name: &str) -> Option<Value> {
    let base_name = VARIANT_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    let model = KNOWN_MODELS.iter().find(|model| model.name == base_name)?;
    let model_type = match model.family {
        Family::Llama => "llama",
        Family::Qwen2 => "qwen2",
        Family::Gemma3 => "gemma3_text",
    };
    let mut config = json!({
        "model_type": model_type,
        "hidden_size": model.hidden,
        "intermediate_size": model.intermediate,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "vocab_size": model.vocabulary,
        "max_position_embeddings": 32_768,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "tie_word_embeddings": model.tied_embeddings,
    });
    if model.family == Family::Gemma3 {
        config["sliding_window"] = 1024.into();
    }
    Some(config)
}
