//! Llama and Qwen2 decoders over packed tokens. Callers run the layers, so the learner can go back through them one by one.

mod config;
mod linear;
mod lora;
mod shared;

use forage_core::codec::Token;
use tch::{Kind, Tensor};

pub use self::config::DecoderConfig;
use self::config::Projection;
use self::linear::Linear;
pub use self::lora::{Adapter, LayerLora, peft_config, read_peft};
pub use self::shared::SharedDecoder;
use crate::attention::{Attention, Segment};
use crate::hub::ModelFolder;
use crate::placement::Placement;
use crate::tensors::Shards;
use crate::{ModelError, Result, kernel};

pub struct Decoder {
    pub config: DecoderConfig,
    pub placement: Placement,
    embedding: Tensor,
    layers: Vec<Layer>,
    final_norm: Tensor,
    head: Linear,
}

struct Layer {
    attention_norm: Tensor,
    mlp_norm: Tensor,
    /// In the order of [`DecoderConfig::projections`].
    linears: [Linear; 4],
}

/// What the layers of one forward pass share.
pub struct Pass<'a> {
    cos: Tensor,
    /// Negated in the first half of each head, so that rotating is a roll.
    sin: Tensor,
    attention: Attention,
    /// The pool and the slots that this pass fills. Without one, a token's slot is its place in the batch.
    cache: Option<(&'a KvPool, Tensor)>,
}

/// Keys and values, `[layers][slots, kv_heads, head_dim]`, allocated once.
pub struct KvPool(Vec<[Tensor; 2]>);

impl Decoder {
    /// Loads it without holding up the caller's thread.
    pub async fn open(folder: ModelFolder, placement: Placement) -> Result<Self> {
        crate::thread::run("loader", 0, move || Self::load(&folder, placement)).await
    }

    pub fn load(folder: &ModelFolder, placement: Placement) -> Result<Self> {
        let config = DecoderConfig::load(folder)?;
        let shards = Shards::open(folder)?;
        let norm = |name: &str| shards.read(name, &[config.hidden]).map(|weight| placement.put(&weight));
        let table = |name: &str| shards.read(name, &[config.vocabulary, config.hidden]);

        let mut layers = Vec::new();
        for index in 0..config.layers {
            let prefix = format!("model.layers.{index}");
            let [qkv, out, gate_up, down] = config.projections().map(|group| fuse(&shards, &prefix, &group, placement));
            layers.push(Layer {
                attention_norm: norm(&format!("{prefix}.input_layernorm.weight"))?,
                mlp_norm: norm(&format!("{prefix}.post_attention_layernorm.weight"))?,
                linears: [qkv?, out?, gate_up?, down?],
            });
        }
        let embedding = placement.put(&table("model.embed_tokens.weight")?);
        let head = if config.tied_head { embedding.shallow_clone() } else { table("lm_head.weight")? };
        let head = Linear::new(&head, None, placement);
        Ok(Self { embedding, layers, final_norm: norm("model.norm.weight")?, head, config, placement })
    }

    /// A decoder for another thread, over the same frozen weights.
    pub fn share(&self) -> Self {
        let layers = self.layers.iter().map(|layer| Layer {
            attention_norm: layer.attention_norm.shallow_clone(),
            mlp_norm: layer.mlp_norm.shallow_clone(),
            linears: layer.linears.each_ref().map(Linear::share),
        });
        Self {
            config: self.config.clone(),
            placement: self.placement,
            embedding: self.embedding.shallow_clone(),
            layers: layers.collect(),
            final_norm: self.final_norm.shallow_clone(),
            head: self.head.share(),
        }
    }

    pub fn check_tokens<'a>(&self, tokens: impl IntoIterator<Item = &'a Token>) -> Result<()> {
        match tokens.into_iter().find(|&&token| i64::from(token) >= self.config.vocabulary) {
            Some(token) => Err(ModelError::Refused(format!("token {token} is outside the model's vocabulary"))),
            None => Ok(()),
        }
    }

    pub(crate) fn kv_pool(&self, slots: usize) -> Result<KvPool> {
        let shape = [slots as i64, self.config.kv_heads, self.config.head_dim];
        let half = || Tensor::f_empty(shape, (self.placement.kind, self.placement.device));
        Ok(KvPool(self.layers.iter().map(|_| Ok([half()?, half()?])).collect::<Result<_>>()?))
    }

    /// A pass whose tokens attend to each other only. It is differentiable.
    pub fn pass(&self, segments: &[Segment]) -> Pass<'static> {
        self.prepare(segments, None)
    }

    pub(crate) fn cached_pass<'a>(&self, segments: &[Segment], pool: &'a KvPool) -> Pass<'a> {
        let slots = segments.iter().flat_map(|segment| &segment.slots[segment.positions()]);
        self.prepare(segments, Some((pool, self.placement.indices(slots.copied()))))
    }

    fn prepare<'a>(&self, segments: &[Segment], cache: Option<(&'a KvPool, Tensor)>) -> Pass<'a> {
        let (placement, dim) = (self.placement, self.config.head_dim);
        let exponents = Tensor::arange_start_step(0, dim, 2, (Kind::Float, placement.device)) / dim as f64;
        let frequencies = Tensor::pow_scalar(self.config.rope_theta, &exponents).reciprocal();
        let positions = placement.floats(segments.iter().flat_map(Segment::positions).map(|position| position as f32));
        let angles = positions.view([-1, 1, 1]) * frequencies;
        let (cos, sin) = (angles.cos(), angles.sin());
        let use_kernel = cache.is_some() && placement.uses_kernel() && (dim as usize).is_multiple_of(kernel::LANES);
        Pass {
            cos: placement.put(&Tensor::cat(&[&cos, &cos], -1)),
            sin: placement.put(&Tensor::cat(&[&-&sin, &sin], -1)),
            attention: Attention::new(segments, placement, use_kernel),
            cache,
        }
    }

    pub fn embed(&self, tokens: &[Token]) -> Tensor {
        self.embedding.index_select(0, &self.placement.indices(tokens.iter().copied()))
    }

    /// One layer over `[tokens, hidden]`. The input must require a gradient if the adapter is to get one.
    pub fn layer(&self, index: usize, hidden: &Tensor, lora: Option<&LayerLora>, pass: &Pass) -> Tensor {
        let DecoderConfig { heads, kv_heads, head_dim, .. } = self.config;
        let layer = &self.layers[index];
        let project =
            |which: usize, input: &Tensor| layer.linears[which].forward(input, lora.map(|lora| &lora.0[which]));

        let qkv = project(0, &self.norm(hidden, &layer.attention_norm)).view([-1, heads + 2 * kv_heads, head_dim]);
        let (rotating, value) = split(&qkv, heads + kv_heads);
        let rotated = (&rotating * &pass.cos).addcmul_(&rotating.roll([head_dim / 2], [-1]), &pass.sin);
        let (query, key) = split(&rotated, heads);
        let attended = match &pass.cache {
            Some((pool, slots)) => {
                let [mut keys, mut values] = pool.0[index].each_ref().map(Tensor::shallow_clone);
                pass.attention.apply(&query, &keys.index_copy_(0, slots, &key), &values.index_copy_(0, slots, &value))
            }
            None => pass.attention.apply(&query, &key, &value),
        };
        let hidden = project(1, &attended.flatten(1, 2)).g_add_(hidden);

        let (gate, up) = split(&project(2, &self.norm(&hidden, &layer.mlp_norm)), self.config.intermediate);
        project(3, &(gate.silu() * up)).g_add_(&hidden)
    }

    /// Every layer, with no gradient.
    pub fn forward(&self, tokens: &[Token], lora: Option<&[LayerLora]>, pass: &Pass) -> Tensor {
        let _no_grad = tch::no_grad_guard();
        let step = |hidden, index| self.layer(index, &hidden, lora.map(|layers| &layers[index]), pass);
        (0..self.layers.len()).fold(self.embed(tokens), step)
    }

    /// `[rows, vocabulary]` logits in f32, from the last layer's output.
    pub fn logits(&self, hidden: &Tensor) -> Tensor {
        self.head.forward(&self.features(hidden), None).to_kind(Kind::Float)
    }

    /// What a head reads, from the last layer's output.
    pub fn features(&self, hidden: &Tensor) -> Tensor {
        self.norm(hidden, &self.final_norm)
    }

    fn norm(&self, hidden: &Tensor, weight: &Tensor) -> Tensor {
        hidden.rms_norm([self.config.hidden], Some(weight), self.config.norm_epsilon)
    }
}

/// The first `first` entries of axis 1, and the rest. One split has a cheaper backward than two slices.
fn split(tensor: &Tensor, first: i64) -> (Tensor, Tensor) {
    let mut parts = tensor.split_with_sizes([first, tensor.size()[1] - first], 1);
    let rest = parts.remove(1);
    (parts.remove(0), rest)
}

fn fuse(shards: &Shards, prefix: &str, group: &[Projection], placement: Placement) -> Result<Linear> {
    let name = |projection: &Projection, part: &str| format!("{prefix}.{}.{part}", projection.name);
    let weights = group.iter().map(|each| shards.read(&name(each, "weight"), &[each.outputs, each.inputs]));
    let weight = Tensor::f_cat(&weights.collect::<Result<Vec<_>>>()?, 0)?;
    let mut bias = None;
    if group.iter().any(|each| shards.has(&name(each, "bias"))) {
        let biases = group.iter().map(|each| shards.read(&name(each, "bias"), &[each.outputs]));
        bias = Some(Tensor::f_cat(&biases.collect::<Result<Vec<_>>>()?, 0)?);
    }
    Ok(Linear::new(&weight, bias, placement))
}
