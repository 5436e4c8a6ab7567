//! What the operations on logits share. Logits are always f32, with the shape `[rows, vocabulary]`.

use tch::{Kind, Tensor};

use super::launch::{Launch, block_count, rows_and_columns};
use crate::{ModelError, Result};

/// The logit of a token that may not be drawn. Its probability is 0, and it is finite so that 0 × log 0 is 0 too.
pub(crate) const BARRED: f64 = -1e9;

pub(super) const LOGITS_PER_BLOCK: i64 = 4096;
const MOST_BLOCKS: i64 = 128;

/// Each row divided by its temperature. A temperature of 0, which asks for the likeliest token, counts as 1.
pub(super) fn tempered(logits: &Tensor, temperatures: &Tensor) -> Tensor {
    logits / temperatures.where_scalarother(&temperatures.gt(0), 1.0).unsqueeze(1)
}

/// The first launch of a softmax on a GPU, which reduces each block of a row to three numbers.
pub(super) struct BlockSummaries {
    pub launch: Launch,
    pub summaries: Tensor,
    pub block_count: i64,
}

impl BlockSummaries {
    pub fn new(logits: &Tensor, temperatures: &Tensor) -> Result<Self> {
        let (rows, vocabulary) = rows_and_columns(logits);
        let block_count = block_count(vocabulary, LOGITS_PER_BLOCK);
        if block_count > MOST_BLOCKS {
            let limit = MOST_BLOCKS * LOGITS_PER_BLOCK;
            return Err(ModelError::Refused(format!("summarize_blocks takes a vocabulary of at most {limit} tokens")));
        }
        let summaries = Tensor::empty([rows, block_count, 3], (Kind::Float, logits.device()));
        let launch = Launch::new("summarize_blocks", &[rows, block_count])
            .tensor("logits", logits)
            .tensor("temperatures", temperatures)
            .tensor("summaries", &summaries)
            .int("vocabulary", vocabulary);
        Ok(Self { launch, summaries, block_count })
    }
}
