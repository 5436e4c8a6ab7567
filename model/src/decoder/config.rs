//! A decoder's shape, from its config.json.

use serde::Deserialize;
use serde_json::Value;
use tch::Kind;

use crate::Result;
use crate::hub::{CONFIG, ModelFolder};

#[derive(Clone, Debug)]
pub struct DecoderConfig {
    pub vocabulary: i64,
    pub hidden: i64,
    pub intermediate: i64,
    pub layers: usize,
    pub heads: i64,
    pub kv_heads: i64,
    pub head_dim: i64,
    pub context: usize,
    pub(super) norm_epsilon: f64,
    pub(super) rope_theta: f64,
    pub(super) tied_head: bool,
}

#[derive(Deserialize)]
struct Stored {
    vocab_size: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u16,
    num_attention_heads: u16,
    num_key_value_heads: Option<u16>,
    head_dim: Option<u16>,
    max_position_embeddings: usize,
    rms_norm_eps: f64,
    hidden_act: Option<String>,
    rope_theta: Option<f64>,
    /// `rope_scaling` until transformers 5, and `rope_parameters` since.
    #[serde(default)]
    rope_scaling: Value,
    #[serde(default)]
    rope_parameters: Value,
    #[serde(default)]
    tie_word_embeddings: bool,
    #[serde(default)]
    use_sliding_window: bool,
}

/// A linear layer of the checkpoint.
pub(super) struct Projection {
    pub name: &'static str,
    pub inputs: i64,
    pub outputs: i64,
}

impl DecoderConfig {
    pub fn load(folder: &ModelFolder) -> Result<Self> {
        folder.model_type(&["llama", "qwen2"])?;
        let stored: Stored = folder.json(CONFIG)?;
        if let Some(feature) = stored.unsupported() {
            return Err(folder.error(CONFIG, format!("unsupported architecture: {feature}")));
        }
        let (hidden, heads) = (i64::from(stored.hidden_size), i64::from(stored.num_attention_heads));
        let config = Self {
            vocabulary: stored.vocab_size.into(),
            hidden,
            intermediate: stored.intermediate_size.into(),
            layers: stored.num_hidden_layers.into(),
            heads,
            kv_heads: stored.num_key_value_heads.map_or(heads, i64::from),
            head_dim: stored.head_dim.map_or(hidden / heads.max(1), i64::from),
            context: stored.max_position_embeddings,
            norm_epsilon: stored.rms_norm_eps,
            rope_theta: stored.rope_parameters["rope_theta"].as_f64().or(stored.rope_theta).unwrap_or(10_000.0),
            tied_head: stored.tie_word_embeddings,
        };
        let sizes = [config.vocabulary, hidden, config.intermediate, heads, config.kv_heads, config.head_dim];
        if sizes.contains(&0) || config.layers == 0 || heads % config.kv_heads != 0 || config.head_dim % 2 != 0 {
            return Err(folder.error(CONFIG, "a size is 0, or the attention heads do not divide evenly"));
        }
        Ok(config)
    }

    /// A layer's projections, grouped by the input that they share. Each group runs as one matrix product.
    pub(super) fn projections(&self) -> [Vec<Projection>; 4] {
        let Self { hidden, intermediate, .. } = *self;
        let (queries, keys) = (self.heads * self.head_dim, self.kv_heads * self.head_dim);
        let of = |name, inputs, outputs| Projection { name, inputs, outputs };
        [
            vec![
                of("self_attn.q_proj", hidden, queries),
                of("self_attn.k_proj", hidden, keys),
                of("self_attn.v_proj", hidden, keys),
            ],
            vec![of("self_attn.o_proj", queries, hidden)],
            vec![of("mlp.gate_proj", hidden, intermediate), of("mlp.up_proj", hidden, intermediate)],
            vec![of("mlp.down_proj", intermediate, hidden)],
        ]
    }

    /// How many tokens' keys and values fit in `megabytes`.
    pub fn kv_slots(&self, megabytes: usize, kind: Kind) -> usize {
        (megabytes << 20) / (2 * self.layers * (self.kv_heads * self.head_dim) as usize * kind.elt_size_in_bytes())
    }

    /// About how many values autograd keeps per token of one layer.
    pub fn activations_per_token(&self) -> usize {
        (10 * self.hidden + 4 * self.intermediate + 6 * self.kv_heads * self.head_dim) as usize
    }
}

impl Stored {
    fn unsupported(&self) -> Option<String> {
        let rope_types = [&self.rope_scaling, &self.rope_parameters].map(|rope| [&rope["rope_type"], &rope["type"]]);
        if let Some(kind) =
            rope_types.as_flattened().iter().filter_map(|kind| kind.as_str()).find(|&kind| kind != "default")
        {
            return Some(format!("RoPE scaling of type {kind:?}"));
        }
        match self.hidden_act.as_deref() {
            Some("silu") | None => self.use_sliding_window.then(|| "use_sliding_window".into()),
            Some(other) => Some(format!("hidden_act {other:?}")),
        }
    }
}
