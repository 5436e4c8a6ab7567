//! RoPE on each token's queries and keys, and the write of its keys and values into the KV pool.

use std::ffi::CStr;

use tch::{Kind, Tensor};

use super::launch::Launch;
use super::norm::NormWeights;
use super::operation::{Operation, Output, write};
use crate::{Result, kernel};

/// The slot of a padding token, which stores nothing.
pub(crate) const PADDING_SLOT: i32 = -1;

/// The cosines and sines of each token's angles. Shape: `[tokens, 1, head_dim]`.
pub(crate) struct RopeTable {
    pub cos: Tensor,
    /// Negated in the first half of each head, so that rotating is a roll.
    pub sin: Tensor,
}

impl RopeTable {
    /// `positions` has one value for each token, and `frequencies` one for each pair of a head's coordinates.
    pub fn new(positions: &Tensor, frequencies: &Tensor, kind: Kind) -> Self {
        let angles = positions.view([-1, 1, 1]) * frequencies;
        let cos = angles.cos().to_kind(kind);
        let sin = angles.sin().to_kind(kind);
        Self { cos: Tensor::cat(&[&cos, &cos], -1), sin: Tensor::cat(&[&-&sin, &sin], -1) }
    }

    /// RoPE in libtorch, on `[tokens, heads, head_dim]`. It is differentiable.
    pub fn rotate(&self, heads: &Tensor) -> Tensor {
        let half = heads.size()[2] / 2;
        (heads * &self.cos).addcmul_(&heads.roll([half], [-1]), &self.sin)
    }

    /// The same with Forage's CPU kernel. It is differentiable too.
    pub fn rotate_on_cpu(&self, heads: &Tensor) -> Tensor {
        kernel::rotate(heads, &self.cos, &self.sin)
    }
}

/// The norms that Qwen3 and Gemma 3 apply to each head of the queries and of the keys.
pub(crate) struct HeadNorms {
    pub query: NormWeights,
    pub key: NormWeights,
    /// What the queries are multiplied by, beyond attention's own 1/√head_dim.
    pub query_scale: f64,
}

impl HeadNorms {
    pub fn share(&self) -> Self {
        Self { query: self.query.share(), key: self.key.share(), query_scale: self.query_scale }
    }

    /// On `[tokens, heads + kv_heads, head_dim]`, of which the first `heads` are the queries. It is differentiable.
    pub fn apply(&self, queries_and_keys: &Tensor, heads: i64) -> Tensor {
        let size = queries_and_keys.size();
        let query_scales = (self.query.scale() * self.query_scale).expand([heads, -1], false);
        let key_scales = self.key.scale().expand([size[1] - heads, -1], false);
        let scales = Tensor::cat(&[query_scales, key_scales], 0);
        let normed = queries_and_keys.to_kind(scales.kind()).rms_norm([size[2]], None::<Tensor>, self.query.epsilon);
        (normed * scales).to_kind(queries_and_keys.kind())
    }
}

pub(crate) struct RotateAndStore<'a> {
    /// The heads of the queries, the keys and the values. Shape: `[tokens, heads + 2 * kv_heads, head_dim]`.
    pub qkv: &'a Tensor,
    pub head_norms: Option<&'a HeadNorms>,
    pub rope: &'a RopeTable,
    /// Where each token's key and value go, or [`PADDING_SLOT`]. Shape: `[tokens]`.
    pub write_slots: &'a Tensor,
    /// How many tokens come before the padding. Only the twin reads it: a kernel in a graph must go by the slots.
    pub real_tokens: i64,
    /// Shape: `[tokens, heads, head_dim]`.
    pub queries: &'a Tensor,
    /// This and `value_pool` have the shape `[slots, kv_heads, head_dim]`.
    pub key_pool: &'a Tensor,
    pub value_pool: &'a Tensor,
}

impl RotateAndStore<'_> {
    /// `qkv`, after any norms on its heads.
    fn normed_qkv(&self) -> Tensor {
        let Some(norms) = self.head_norms else { return self.qkv.shallow_clone() };
        let heads = self.queries.size()[1];
        let kv_heads = self.key_pool.size()[1];
        let queries_and_keys = norms.apply(&self.qkv.narrow(1, 0, heads + kv_heads), heads);
        Tensor::cat(&[queries_and_keys, self.qkv.narrow(1, heads + kv_heads, kv_heads)], 1)
    }
}

impl Operation for RotateAndStore<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::rotate_and_store"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![
            Output::written("queries", self.queries),
            Output::updated("key_pool", self.key_pool),
            Output::updated("value_pool", self.value_pool),
        ]
    }

    fn run_twin(&self) {
        let heads = self.queries.size()[1];
        let kv_heads = self.key_pool.size()[1];
        let qkv = self.normed_qkv();
        let rotated = self.rope.rotate(&qkv.narrow(1, 0, heads + kv_heads));
        write(self.queries, &rotated.narrow(1, 0, heads));

        let slots = self.write_slots.narrow(0, 0, self.real_tokens).to_kind(Kind::Int64);
        let keys = rotated.narrow(1, heads, kv_heads).narrow(0, 0, self.real_tokens);
        let values = qkv.narrow(1, heads + kv_heads, kv_heads).narrow(0, 0, self.real_tokens);
        let _ = self.key_pool.shallow_clone().index_copy_(0, &slots, &keys);
        let _ = self.value_pool.shallow_clone().index_copy_(0, &slots, &values);
    }

    fn run_on_cpu(&self) {
        let token_count = self.write_slots.numel();
        let mut slots = vec![PADDING_SLOT; token_count];
        self.write_slots.copy_data(&mut slots, token_count);
        let Self { queries, key_pool, value_pool, .. } = *self;
        let output = kernel::RotatedHeads { queries, key_pool, value_pool, slots: &slots };
        kernel::rotate_and_store(&self.normed_qkv(), &self.rope.cos, &self.rope.sin, output);
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (tokens, heads, head_dim) = self.queries.size3()?;
        let norms = self.head_norms;
        // Without norms the kernel reads no weights, but it still takes their pointers.
        let unread = &self.rope.cos;
        let launch = Launch::new(format!("rotate_and_store_{head_dim}"), &[tokens])
            .tensor("qkv", self.qkv)
            .tensor("cos_table", &self.rope.cos)
            .tensor("sin_table", &self.rope.sin)
            .tensor("write_slots", self.write_slots)
            .tensor("query_norm", norms.map_or(unread, |norms| &norms.query.weight))
            .tensor("key_norm", norms.map_or(unread, |norms| &norms.key.weight))
            .tensor("queries", self.queries)
            .tensor("key_pool", self.key_pool)
            .tensor("value_pool", self.value_pool)
            .int("heads", heads)
            .int("kv_heads", self.key_pool.size()[1])
            .int("has_norm", norms.is_some().into())
            .float("epsilon", norms.map_or(0.0, |norms| norms.query.epsilon))
            .float("weight_offset", norms.map_or(0.0, |norms| norms.query.offset))
            .float("query_scale", norms.map_or(1.0, |norms| norms.query_scale));
        Ok(vec![launch])
    }
}
