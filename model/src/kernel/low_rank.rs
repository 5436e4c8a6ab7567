//! LoRA's products. A linear layer that fuses several projections has a block-diagonal `up`, whose zeros are skipped.

use tch::Tensor;

use super::thin::add_product;

/// `left · right`, where `right` has as many columns as an adapter has ranks.
pub(crate) fn thin_product(left: &Tensor, right: &Tensor) -> Tensor {
    let sum = Tensor::zeros([left.size()[0], right.size()[1]], tch::kind::FLOAT_CPU);
    add_product(&sum, left, right);
    sum
}

/// `output += low · up`. The blocks of `up` have these widths, and equal heights.
pub(crate) fn add_block_diagonal_product(output: &Tensor, low: &Tensor, up: &Tensor, widths: &[i64]) {
    for block in Block::along_diagonal(up, widths) {
        add_product(&block.columns_of(output), &block.ranks_of(low), &block.within(up));
    }
}

/// One projection's part of a fused adapter.
pub(super) struct Block {
    first_rank: i64,
    rank: i64,
    first_column: i64,
    width: i64,
}

impl Block {
    pub fn along_diagonal(up: &Tensor, widths: &[i64]) -> Vec<Self> {
        let rank = up.size()[0] / widths.len() as i64;
        let mut blocks = Vec::new();
        let mut first_column = 0;
        for &width in widths {
            blocks.push(Self { first_rank: blocks.len() as i64 * rank, rank, first_column, width });
            first_column += width;
        }
        blocks
    }

    /// Its part of a `[tokens, ranks]` matrix.
    pub fn ranks_of(&self, low: &Tensor) -> Tensor {
        low.narrow(1, self.first_rank, self.rank)
    }

    /// Its part of a `[tokens, outputs]` matrix.
    pub fn columns_of(&self, output: &Tensor) -> Tensor {
        output.narrow(1, self.first_column, self.width)
    }

    /// Its part of a `[ranks, outputs]` matrix.
    pub fn within(&self, up: &Tensor) -> Tensor {
        self.columns_of(&up.narrow(0, self.first_rank, self.rank))
    }
}
