//! The shapes of well-known models, for planning and measuring where the hub cannot be reached.

use serde_json::{Value, json};

/// Hidden size, MLP size, layers, heads, KV heads and vocabulary.
const SHAPES: [(&str, [u32; 6]); 8] = [
    ("HuggingFaceTB/SmolLM2-135M", [576, 1536, 30, 9, 3, 49_152]),
    ("Qwen/Qwen2.5-0.5B", [896, 4864, 24, 14, 2, 151_936]),
    ("Qwen/Qwen2.5-1.5B", [1536, 8960, 28, 12, 2, 151_936]),
    ("Qwen/Qwen2.5-3B", [2048, 11_008, 36, 16, 2, 151_936]),
    ("Qwen/Qwen2.5-7B", [3584, 18_944, 28, 28, 4, 152_064]),
    ("Qwen/Qwen2.5-14B", [5120, 13_824, 48, 40, 8, 152_064]),
    ("Qwen/Qwen2.5-32B", [5120, 27_648, 64, 40, 8, 152_064]),
    ("google/gemma-3-4b", [2560, 10_240, 34, 8, 4, 262_208]),
];

/// A config.json with the named model's shape.
pub fn known_config(name: &str) -> Option<Value> {
    let name = ["-Instruct", "-it", "-pt"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let (_, [hidden, intermediate, layers, heads, kv_heads, vocabulary]) =
        SHAPES.into_iter().find(|(own, _)| *own == name)?;
    let mut config = json!({
        "model_type": if name.starts_with("Qwen") { "qwen2" } else { "llama" },
        "hidden_size": hidden, "intermediate_size": intermediate, "num_hidden_layers": layers,
        "num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": vocabulary,
        "max_position_embeddings": 32_768, "rms_norm_eps": 1e-6, "rope_theta": 1e6,
        "tie_word_embeddings": vocabulary != 152_064,
    });
    if name.starts_with("google") {
        (config["model_type"], config["sliding_window"]) = ("gemma3_text".into(), 1024.into());
    }
    Some(config)
}
