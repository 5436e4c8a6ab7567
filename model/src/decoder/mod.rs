//! Decoders over packed tokens. Callers run the layers, so the learner can go back through them one by one.

mod config;
mod files;
mod known;
mod layer;
mod linear;
mod lora;
mod norm;
mod rope;
mod shapes;
mod shared;

use forage_core::codec::Token;
use tch::{Kind, Tensor};

pub use self::config::{DecoderConfig, RANDOM_WEIGHTS};
use self::config::{Family, Reach};
pub use self::files::{copy_text_files, settings_files, write_merged};
pub use self::known::known_config;
use self::layer::{Layer, split};
use self::linear::Linear;
pub use self::lora::{Adapter, LayerLora, peft_config, read_peft};
use self::norm::Norm;
use self::shapes::HEAD;
pub use self::shared::SharedDecoder;
use crate::attention::{Attention, Segment};
use crate::hub::ModelFolder;
use crate::placement::Placement;
use crate::tensors::{NamedTensors, RandomWeights, Shards, Source, Unit};
use crate::{ModelError, Result, kernel};

pub struct Decoder {
    pub config: DecoderConfig,
    pub placement: Placement,
    embedding: Tensor,
    layers: Vec<Layer>,
    final_norm: Norm,
    head: Linear,
}

/// A batch as the layers of one [`Reach`] see it.
struct View {
    cos: Tensor,
    /// Negated in the first half of each head, so that rotating is a roll.
    sin: Tensor,
    attention: Attention,
}

/// What the layers of one forward pass share.
pub struct Pass<'a> {
    views: Vec<View>,
    /// The pool and the slots that this pass fills. Without one, a token's slot is its place in the batch.
    cache: Option<(&'a KvPool, Tensor)>,
    read_rows: Option<Tensor>,
}

impl Pass<'_> {
    /// Says which distinct rows of the last layer's output will be read. The others are left as zeros.
    pub fn read_at(self, rows: Tensor) -> Self {
        Self { read_rows: Some(rows), ..self }
    }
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
        if config.is_random {
            let neutral_norm = if config.family == Family::Gemma3 { 0.0 } else { 1.0 };
            return Self::read(config, &RandomWeights::new(neutral_norm), placement);
        }
        Self::read(config, &Shards::open(folder)?, placement)
    }

    pub fn read(config: DecoderConfig, source: &dyn Source, placement: Placement) -> Result<Self> {
        let is_whole_vectors =
            [config.hidden, config.head_dim].iter().all(|&size| (size as usize).is_multiple_of(kernel::LANES));
        let placement = placement.with_cpu_kernel(placement.uses_kernel() && is_whole_vectors);
        let (body, table) = (stored_body(source), |name: &str| source.read(name, &[config.vocabulary, config.hidden]));
        let layer = |index| Layer::load(source, &format!("{body}.layers.{index}"), &config, placement);
        let layers = (0..config.layers).map(layer).collect::<Result<_>>()?;
        let embedding = placement.put(&table(&format!("{body}.embed_tokens.weight"))?);
        let head = if body.starts_with("language_model") { "language_model.lm_head.weight" } else { HEAD };
        let head =
            Linear::new(&if config.tied_head { embedding.shallow_clone() } else { table(head)? }, None, placement);
        let final_norm = Norm::load(source, &format!("{body}.norm"), config.hidden, placement)?;
        Ok(Self { config, placement, embedding, layers, final_norm, head })
    }

    /// The weights, as [`DecoderConfig::unit_shapes`] groups them. Without the CPU kernel they are the decoder's own.
    pub fn units(&self) -> impl Iterator<Item = Unit> {
        let own_head = self.head.leaves().filter(|_| !self.config.tied_head);
        let outer = [
            vec![self.embedding.shallow_clone()],
            [self.final_norm.0.shallow_clone()].into_iter().chain(own_head).collect(),
        ];
        let leaves = self.layers.iter().map(Layer::leaves).chain(outer);
        self.config.unit_shapes().into_iter().zip(leaves).map(|(shapes, leaves)| Unit { shapes, leaves })
    }

    /// A decoder with weights of its own. Without `with_head`, it leaves out an untied head and gives no logits of use.
    pub fn copy(&self, placement: Placement, with_head: bool) -> Result<Self> {
        let config = DecoderConfig { tied_head: self.config.tied_head || !with_head, ..self.config.clone() };
        Self::read(config, &self.units().flat_map(|unit| unit.views()).collect::<NamedTensors>(), placement)
    }

    /// A decoder for another thread, over the same frozen weights.
    pub fn share(&self) -> Self {
        Self {
            config: self.config.clone(),
            placement: self.placement,
            embedding: self.embedding.shallow_clone(),
            layers: self.layers.iter().map(Layer::share).collect(),
            final_norm: self.final_norm.share(),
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
        let positions = placement.floats(segments.iter().flat_map(Segment::positions).map(|position| position as f32));
        let group = (self.config.heads / self.config.kv_heads) as usize;
        let view = |Reach { rope, window }: &Reach| {
            let angles = positions.view([-1, 1, 1]) * rope.frequencies(dim, placement.device);
            let (cos, sin) = (angles.cos(), angles.sin());
            View {
                cos: placement.put(&Tensor::cat(&[&cos, &cos], -1)),
                sin: placement.put(&Tensor::cat(&[&-&sin, &sin], -1)),
                attention: Attention::new(segments, *window, group, placement),
            }
        };
        Pass { views: self.config.reaches.iter().map(view).collect(), cache, read_rows: None }
    }

    pub fn embed(&self, tokens: &[Token]) -> Tensor {
        let rows =
            Tensor::embedding(&self.embedding, &self.placement.indices(tokens.iter().copied()), -1, false, false);
        if self.config.family != Family::Gemma3 {
            return rows;
        }
        // Gemma was trained with this scale rounded to the weights' precision.
        rows * Tensor::from((self.config.hidden as f64).sqrt()).to_kind(self.placement.kind)
    }

    /// One layer over `[tokens, hidden]`. The input must require a gradient if any weight is to get one.
    pub fn layer(&self, index: usize, hidden: &Tensor, lora: Option<&LayerLora>, pass: &Pass) -> Tensor {
        let View { cos, sin, attention } = &pass.views[self.config.reach_of_layer[index]];
        let fused = self.placement.uses_kernel();
        let layer = &self.layers[index];
        let attended = layer.attend(&self.config, fused, hidden, lora, |rotating, value| {
            let rotated = match fused {
                true => kernel::rotate(rotating, cos, sin),
                false => (rotating * cos).addcmul_(&rotating.roll([self.config.head_dim / 2], [-1]), sin),
            };
            let (query, key) = split(&rotated, self.config.heads);
            let Some((pool, slots)) = &pass.cache else { return attention.apply(&query, &key, value) };
            let [mut keys, mut values] = pool.0[index].each_ref().map(Tensor::shallow_clone);
            attention.apply(&query, &keys.index_copy_(0, slots, &key), &values.index_copy_(0, slots, value))
        });
        let finish = |hidden: &Tensor, attended: &Tensor| layer.finish(&self.config, fused, hidden, attended, lora);
        match pass.read_rows.as_ref().filter(|_| index + 1 == self.layers.len()) {
            Some(rows) => hidden.zeros_like().index_copy_(
                0,
                rows,
                &finish(&hidden.index_select(0, rows), &attended.index_select(0, rows)),
            ),
            None => finish(hidden, &attended),
        }
    }

    /// Every layer, with no gradient.
    pub fn forward(&self, tokens: &[Token], lora: Option<&[LayerLora]>, pass: &Pass) -> Tensor {
        let _no_grad = tch::no_grad_guard();
        let step = |hidden, index| self.layer(index, &hidden, lora.map(|layers| &layers[index]), pass);
        (0..self.layers.len()).fold(self.embed(tokens), step)
    }

    /// `[rows, vocabulary]` logits in f32, from the last layer's output.
    pub fn logits(&self, hidden: &Tensor) -> Tensor {
        self.head.forward(kernel::Input::kept(self.features(hidden)), None).to_kind(Kind::Float)
    }

    /// What a head reads, from the last layer's output.
    pub fn features(&self, hidden: &Tensor) -> Tensor {
        self.final_norm.apply(hidden, &self.config, self.placement.uses_kernel()).values
    }
}

/// What the names of the text model's tensors start with. A multimodal checkpoint has it in one of two places.
fn stored_body(source: &dyn Source) -> &'static str {
    let nested = ["language_model.model", "model.language_model"];
    nested.into_iter().find(|body| source.has(&format!("{body}.embed_tokens.weight"))).unwrap_or("model")
}
