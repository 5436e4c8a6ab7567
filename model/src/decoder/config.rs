//! A decoder's shape, from its config.json.

use serde::Deserialize;
use serde_json::{Value, json};

use super::rope::Rope;
use crate::Result;
use crate::hub::{CONFIG, ModelFolder};

/// Set in a config.json, it makes the weights random. The folder then needs none.
pub const RANDOM_WEIGHTS: &str = "random_weights";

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
    pub tied_head: bool,
    /// For each group of [`Self::projections`].
    pub(super) biases: [bool; 4],
    pub(super) is_random: bool,
    pub(super) family: Family,
    /// Beyond attention's own 1/√head_dim.
    pub(super) query_scale: f64,
    /// Where transformers puts the text model, which PEFT's names follow.
    pub(super) modules: &'static str,
    pub(super) reaches: Vec<Reach>,
    pub(super) reach_of_layer: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// Also Qwen2, which differs only in its biases.
    Llama,
    Qwen3,
    Gemma3,
}

/// How a layer sees earlier tokens.
#[derive(Clone, Debug)]
pub(super) struct Reach {
    pub rope: Rope,
    /// The most tokens that it attends to, its own included.
    pub window: Option<usize>,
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
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    #[serde(default)]
    random_weights: bool,
    use_sliding_window: Option<bool>,
    /// This and the rest are Gemma's.
    hidden_activation: Option<String>,
    query_pre_attn_scalar: Option<f64>,
    rope_local_base_freq: Option<f64>,
    sliding_window: Option<usize>,
    sliding_window_pattern: Option<usize>,
    layer_types: Option<Vec<String>>,
    use_bidirectional_attention: Option<bool>,
    final_logit_softcapping: Option<f64>,
    attn_logit_softcapping: Option<f64>,
}

impl DecoderConfig {
    pub fn load(folder: &ModelFolder) -> Result<Self> {
        let model_type = folder.model_type(&["llama", "qwen2", "qwen3", "gemma3", "gemma3_text"])?;
        let (family, settings) = match (model_type.as_str(), folder.json(CONFIG)?) {
            ("llama" | "qwen2", settings) => (Family::Llama, settings),
            ("qwen3", settings) => (Family::Qwen3, settings),
            (_, settings) => (Family::Gemma3, with_gemma_defaults(&settings)),
        };
        let stored: Stored = serde_json::from_value(settings).map_err(|cause| folder.error(CONFIG, cause))?;
        let reaches = stored.check_support(family).and_then(|()| stored.reaches(family));
        let (reaches, reach_of_layer) =
            reaches.map_err(|feature| folder.error(CONFIG, format!("unsupported architecture: {feature}")))?;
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
            query_scale: stored
                .head_dim
                .zip(stored.query_pre_attn_scalar)
                .map_or(1.0, |(dim, scalar)| (f64::from(dim) / scalar).sqrt()),
            modules: if model_type == "gemma3" { "model.language_model" } else { "model" },
            family,
            reaches,
            reach_of_layer,
            tied_head: stored.tie_word_embeddings,
            biases: match model_type.as_str() {
                "qwen2" => [true, false, false, false],
                _ => [stored.attention_bias, stored.attention_bias, stored.mlp_bias, stored.mlp_bias],
            },
            is_random: stored.random_weights,
        };
        let sizes = [config.vocabulary, hidden, config.intermediate, heads, config.kv_heads, config.head_dim];
        if sizes.contains(&0) || config.layers == 0 || heads % config.kv_heads != 0 || config.head_dim % 2 != 0 {
            return Err(folder.error(CONFIG, "a size is 0, or the attention heads do not divide evenly"));
        }
        Ok(config)
    }
}

impl Stored {
    fn check_support(&self, family: Family) -> std::result::Result<(), String> {
        let activation = self.hidden_activation.as_ref().or(self.hidden_act.as_ref());
        let switches = [
            ("use_sliding_window", self.use_sliding_window == Some(true)),
            ("use_bidirectional_attention", self.use_bidirectional_attention == Some(true)),
            ("logit soft-capping", self.final_logit_softcapping.or(self.attn_logit_softcapping).is_some()),
        ];
        match activation.filter(|name| *name != if family == Family::Gemma3 { "gelu_pytorch_tanh" } else { "silu" }) {
            Some(other) => Err(format!("hidden_act {other:?}")),
            None => switches.into_iter().find(|(_, on)| *on).map_or(Ok(()), |(name, _)| Err(name.into())),
        }
    }

    /// The distinct reaches, and which of them each layer has.
    fn reaches(&self, family: Family) -> std::result::Result<(Vec<Reach>, Vec<usize>), String> {
        let layers = usize::from(self.num_hidden_layers);
        let newer_or =
            |newer: &Value, older: &Value, theta| Rope::new(if newer.is_null() { older } else { newer }, theta);
        let theta = self.rope_theta.unwrap_or(10_000.0);
        if family != Family::Gemma3 {
            return Ok((
                vec![Reach { rope: newer_or(&self.rope_parameters, &self.rope_scaling, theta)?, window: None }],
                vec![0; layers],
            ));
        }
        let far =
            Reach { rope: newer_or(&self.rope_parameters["full_attention"], &self.rope_scaling, theta)?, window: None };
        let rope =
            Rope::new(&self.rope_parameters["sliding_attention"], self.rope_local_base_freq.unwrap_or(10_000.0))?;
        let is_near = |layer: usize| match &self.layer_types {
            Some(types) => types.get(layer).is_some_and(|kind| kind == "sliding_attention"),
            None => !(layer + 1).is_multiple_of(self.sliding_window_pattern.unwrap_or(6)),
        };
        let near = Reach { rope, window: self.sliding_window.map(|window| window.max(1)) };
        Ok((vec![far, near], (0..layers).map(|layer| is_near(layer).into()).collect()))
    }
}

/// Gemma 3's text settings. Its checkpoints leave out those that equal transformers' defaults.
pub(super) fn with_gemma_defaults(config: &Value) -> Value {
    let mut settings = json!({
        "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-6, "rope_theta": 1e6, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "tie_word_embeddings": true,
    });
    for (key, value) in config.get("text_config").unwrap_or(config).as_object().into_iter().flatten() {
        settings[key] = value.clone();
    }
    settings
}
