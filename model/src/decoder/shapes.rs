//! The tensors that a config implies, and how much room they take.

use tch::Kind;

use super::DecoderConfig;
use super::config::Family;
use crate::tensors::Shapes;

/// A linear layer of the checkpoint.
pub(super) struct Projection {
    pub name: &'static str,
    pub inputs: i64,
    pub outputs: i64,
}

pub(super) const HEAD: &str = "lm_head.weight";

impl DecoderConfig {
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

    /// About how many values autograd keeps per token of one layer. The CPU's kernels keep fewer.
    pub fn activations_per_token(&self, fused: bool) -> usize {
        let norms = match self.family {
            Family::Llama => 0,
            Family::Qwen3 => 3 * self.heads * self.head_dim,
            Family::Gemma3 => 3 * self.heads * self.head_dim + 6 * self.hidden,
        };
        let (hidden, intermediate, keys) = match self.family {
            _ if !fused => (10, 4, 6),
            Family::Gemma3 => (3, 4, 3),
            _ => (3, 2, 3),
        };
        (norms + hidden * self.hidden + intermediate * self.intermediate + keys * self.kv_heads * self.head_dim)
            as usize
    }

    /// A layer's norms in pairs: before attention and the MLP, after each, and over the queries' and the keys' heads.
    pub(super) fn norms(&self) -> [Option<([&'static str; 2], i64)>; 3] {
        let is_gemma = self.family == Family::Gemma3;
        let before_mlp = if is_gemma { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
        [
            Some((["input_layernorm", before_mlp], self.hidden)),
            is_gemma.then_some((["post_attention_layernorm", "post_feedforward_layernorm"], self.hidden)),
            (self.family != Family::Llama).then_some((["self_attn.q_norm", "self_attn.k_norm"], self.head_dim)),
        ]
    }

    /// Each layer's tensors, then the embedding, and then the final norm with any head of its own.
    pub fn unit_shapes(&self) -> Vec<Shapes> {
        let table = vec![self.vocabulary, self.hidden];
        let mut head = vec![("model.norm.weight".to_owned(), vec![self.hidden])];
        head.extend((!self.tied_head).then(|| (HEAD.to_owned(), table.clone())));
        let embedding = vec![("model.embed_tokens.weight".to_owned(), table)];
        (0..self.layers).map(|layer| self.layer_shapes(layer)).chain([embedding, head]).collect()
    }

    fn layer_shapes(&self, layer: usize) -> Shapes {
        let (mut shapes, name) =
            (Shapes::new(), |module: &str, part: &str| format!("model.layers.{layer}.{module}.{part}"));
        for (pair, size) in self.norms().into_iter().flatten() {
            shapes.extend(pair.map(|norm| (name(norm, "weight"), vec![size])));
        }
        for (group, has_bias) in self.projections().iter().zip(self.biases) {
            shapes.extend(group.iter().map(|each| (name(each.name, "weight"), vec![each.outputs, each.inputs])));
            shapes.extend(group.iter().filter(|_| has_bias).map(|each| (name(each.name, "bias"), vec![each.outputs])));
        }
        shapes
    }

    /// How many values each of [`Self::unit_shapes`] has.
    pub fn unit_sizes(&self) -> Vec<usize> {
        let size = |shapes: &Shapes| shapes.iter().map(|(_, shape)| shape.iter().product::<i64>() as usize).sum();
        self.unit_shapes().iter().map(size).collect()
    }

    pub fn parameters(&self) -> usize {
        self.unit_sizes().iter().sum()
    }

    /// As it is stored, and as the forward pass fuses it.
    pub fn adapter_parameters(&self, rank: usize) -> [usize; 2] {
        let count = |copies: fn(&[Projection]) -> i64| {
            let groups = self.projections();
            let widths =
                groups.iter().flat_map(|group| group.iter().map(|each| each.inputs + copies(group) * each.outputs));
            self.layers * rank * widths.sum::<i64>() as usize
        };
        [count(|_| 1), count(|group| group.len() as i64)]
    }
}
