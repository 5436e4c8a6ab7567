//! A BERT or RoBERTa encoder.

use serde::Deserialize;
use tch::{Kind, Tensor};

use crate::Result;
use crate::hub::{CONFIG, ModelFolder};
use crate::placement::Placement;
use crate::tensors::{Shards, Source};

#[derive(Deserialize)]
struct Config {
    vocab_size: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u16,
    num_attention_heads: u16,
    max_position_embeddings: u32,
    type_vocab_size: u32,
    layer_norm_eps: f64,
    hidden_act: String,
    position_embedding_type: Option<String>,
    pad_token_id: Option<u16>,
}

/// A linear layer's or a layer norm's weight and bias.
struct Affine(Tensor, Tensor);

pub(super) struct Layer {
    qkv: Affine,
    attention_out: Affine,
    attention_norm: Affine,
    up: Affine,
    down: Affine,
    output_norm: Affine,
}

pub(super) struct Bert {
    config: Config,
    placement: Placement,
    words: Tensor,
    /// With the embedding of token type 0 added.
    positions: Tensor,
    embedding_norm: Affine,
    pub layers: Vec<Layer>,
}

impl Bert {
    pub fn load(folder: &ModelFolder, placement: Placement) -> Result<Self> {
        let family = folder.model_type(&["bert", "roberta", "xlm-roberta"])?;
        let config: Config = folder.json(CONFIG)?;
        let absolute = config.position_embedding_type.as_deref().is_none_or(|kind| kind == "absolute");
        let whole_heads = config.hidden_size.checked_rem(config.num_attention_heads.into()) == Some(0);
        if config.hidden_act != "gelu" || !absolute || !whole_heads || config.type_vocab_size == 0 {
            return Err(
                folder.error(CONFIG, "unsupported architecture: expected GELU, absolute positions and whole heads")
            );
        }
        let shards = Shards::open(folder)?;
        let has_prefix = |prefix: &&str| shards.has(&format!("{prefix}embeddings.word_embeddings.weight"));
        let prefix = ["bert.", "roberta."].into_iter().find(has_prefix).unwrap_or_default();
        // RoBERTa counts positions from after its padding token.
        let first_position = if family == "bert" { 0 } else { i64::from(config.pad_token_id.unwrap_or(1)) + 1 };
        let (hidden, intermediate) = (i64::from(config.hidden_size), i64::from(config.intermediate_size));
        let read = |name: String, shape: &[i64]| {
            shards.read(&format!("{prefix}{name}"), shape).map(|each| placement.put(&each))
        };
        let table =
            |name: &str, rows: u32| read(format!("embeddings.{name}_embeddings.weight"), &[rows.into(), hidden]);
        let affine = |name: &str, shape: &[i64]| -> Result<Affine> {
            // The original BERT checkpoints call a norm's parameters gamma and beta.
            let [weight, bias] =
                if shards.has(&format!("{prefix}{name}.gamma")) { ["gamma", "beta"] } else { ["weight", "bias"] };
            Ok(Affine(read(format!("{name}.{weight}"), shape)?, read(format!("{name}.{bias}"), &shape[..1])?))
        };

        let mut layers = Vec::new();
        for index in 0..config.num_hidden_layers {
            let part = |name: &str, shape: &[i64]| affine(&format!("encoder.layer.{index}.{name}"), shape);
            let [q, k, v] =
                ["query", "key", "value"].map(|name| part(&format!("attention.self.{name}"), &[hidden, hidden]));
            let (q, k, v) = (q?, k?, v?);
            layers.push(Layer {
                qkv: Affine(Tensor::cat(&[q.0, k.0, v.0], 0), Tensor::cat(&[q.1, k.1, v.1], 0)),
                attention_out: part("attention.output.dense", &[hidden, hidden])?,
                attention_norm: part("attention.output.LayerNorm", &[hidden])?,
                up: part("intermediate.dense", &[intermediate, hidden])?,
                down: part("output.dense", &[hidden, intermediate])?,
                output_norm: part("output.LayerNorm", &[hidden])?,
            });
        }
        Ok(Self {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)?.slice(0, first_position, None, 1)
                + table("token_type", config.type_vocab_size)?.get(0),
            embedding_norm: affine("embeddings.LayerNorm", &[hidden])?,
            layers,
            config,
            placement,
        })
    }

    pub fn context(&self) -> usize {
        self.positions.size()[0] as usize
    }

    pub fn dimensions(&self) -> usize {
        self.config.hidden_size as usize
    }

    /// `[texts, hidden]`: the mean over each text's tokens.
    pub fn pooled(&self, texts: &[&[u32]]) -> Tensor {
        let (states, real) = self.states(texts);
        let sum = |values: &Tensor| values.sum_dim_intlist(1, false, Kind::Float);
        sum(&(states * real.unsqueeze(2))) / sum(&real.unsqueeze(2))
    }

    /// The last layer's `[texts, tokens, hidden]` output, and which of those tokens are not padding.
    pub fn states(&self, texts: &[&[u32]]) -> (Tensor, Tensor) {
        let _no_grad = tch::no_grad_guard();
        let longest = texts.iter().map(|tokens| tokens.len()).max().unwrap_or(0);
        let (rows, columns, heads) = (texts.len() as i64, longest as i64, i64::from(self.config.num_attention_heads));
        let padded = texts.iter().flat_map(|tokens| tokens.iter().copied().chain(std::iter::repeat(0)).take(longest));
        let lengths = self.placement.indices(texts.iter().map(|tokens| tokens.len())).unsqueeze(1);
        let real = self.placement.indices(0..longest).unsqueeze(0).lt_tensor(&lengths);
        let visible = real.view([rows, 1, 1, columns]);

        let words = self.words.index_select(0, &self.placement.indices(padded)).view([rows, columns, -1]);
        let mut hidden = self.norm(&(words + self.positions.narrow(0, 0, columns)), &self.embedding_norm);
        for layer in &self.layers {
            let qkv = linear(&hidden, &layer.qkv).view([rows, columns, 3, heads, -1]).permute([2, 0, 3, 1, 4]);
            let [query, key, value] = [0, 1, 2].map(|which| qkv.get(which));
            let attended =
                Tensor::scaled_dot_product_attention(&query, &key, &value, Some(&visible), 0.0, false, None, false);
            let attended = linear(&attended.transpose(1, 2).flatten(2, 3), &layer.attention_out);
            hidden = self.norm(&(attended + hidden), &layer.attention_norm);
            let expanded = linear(&linear(&hidden, &layer.up).gelu("none"), &layer.down);
            hidden = self.norm(&(expanded + hidden), &layer.output_norm);
        }
        (hidden, real)
    }

    fn norm(&self, hidden: &Tensor, Affine(weight, bias): &Affine) -> Tensor {
        hidden.layer_norm(weight.size(), Some(weight), Some(bias), self.config.layer_norm_eps, false)
    }
}

fn linear(input: &Tensor, Affine(weight, bias): &Affine) -> Tensor {
    input.linear(weight, Some(bias))
}
