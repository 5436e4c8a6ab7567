//! Draws a token from each row of logits.

use std::ffi::CStr;

use tch::{Kind, Tensor};

use super::launch::{Launch, rows_and_columns};
use super::operation::{Operation, Output, write};
use super::softmax::{BlockSummaries, tempered};
use crate::Result;

/// Inverts each row's cumulative distribution at the row's uniform number. All tensors but the logits are `[rows]`.
pub(crate) struct DrawTokens<'a> {
    pub logits: &'a Tensor,
    /// 0 takes the likeliest token.
    pub temperatures: &'a Tensor,
    /// From 0 to 1.
    pub uniforms: &'a Tensor,
    pub tokens: &'a Tensor,
    /// NaN where the logits are not finite.
    pub logprobs: &'a Tensor,
    /// The log-sum-exp of the tempered logits, from which any other token's probability follows.
    pub log_totals: &'a Tensor,
}

impl Operation for DrawTokens<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::draw"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![
            Output::written("tokens", self.tokens),
            Output::written("logprobs", self.logprobs),
            Output::written("log_totals", self.log_totals),
        ]
    }

    fn run_twin(&self) {
        let (_, vocabulary) = rows_and_columns(self.logits);
        let logits = tempered(self.logits, self.temperatures);
        let probabilities = logits.softmax(1, Kind::Float);
        let cumulative = probabilities.cumsum(1, Kind::Float);
        let totals = cumulative.narrow(1, vocabulary - 1, 1);
        let targets = self.uniforms.unsqueeze(1) * &totals;
        let drawn = targets.searchsorted(&cumulative, false, true, "right", None::<Tensor>).clamp_max(vocabulary - 1);

        // Rounding can land a draw on an impossible token. Then, as for a greedy row, the likeliest one is taken.
        let keeps_draw = (probabilities.gather(1, &drawn, false) * self.temperatures.unsqueeze(1)).gt(0);
        let tokens = drawn.where_self(&keeps_draw, &probabilities.argmax(1, true));
        let logprobs = (probabilities.gather(1, &tokens, false) / totals).log();
        write(self.tokens, &tokens.squeeze_dim(1));
        write(self.logprobs, &logprobs.squeeze_dim(1));
        write(self.log_totals, &(logits.gather(1, &tokens, false) - logprobs).squeeze_dim(1));
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (rows, vocabulary) = rows_and_columns(self.logits);
        let blocks = BlockSummaries::new(self.logits, self.temperatures)?;
        let draw = Launch::new("draw", &[rows])
            .tensor("logits", self.logits)
            .tensor("temperatures", self.temperatures)
            .tensor("uniforms", self.uniforms)
            .tensor("summaries", &blocks.summaries)
            .tensor("tokens", self.tokens)
            .tensor("logprobs", self.logprobs)
            .tensor("log_totals", self.log_totals)
            .int("vocabulary", vocabulary)
            .int("block_count", blocks.block_count);
        Ok(vec![blocks.launch, draw])
    }
}
