//! The vector that an encoder gives for a text.

use tch::Tensor;

/// One text's vector.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding(pub Vec<f32>);

impl Embedding {
    /// The dot product. It is the cosine similarity if both embeddings are normalized.
    pub fn dot(&self, other: &Self) -> f32 {
        // Separate sums let the compiler use vector instructions.
        const SUMS: usize = 8;
        let mut sums = [0.0; SUMS];
        for (left_chunk, right_chunk) in self.0.chunks(SUMS).zip(other.0.chunks(SUMS)) {
            for (sum, (left, right)) in sums.iter_mut().zip(left_chunk.iter().zip(right_chunk)) {
                *sum += left * right;
            }
        }
        sums.iter().sum()
    }
}

/// Scales each row of a matrix to length 1, as `torch.nn.functional.normalize` does.
pub(super) fn normalize_rows(rows: &Tensor) -> Tensor {
    let lengths = rows.norm_scalaropt_dim(2, [1], true);
    rows / lengths.clamp_min(1e-12)
}
