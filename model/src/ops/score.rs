//! The learner's softmax: each row's log-sum-exp and entropy, and the gradient of the logits.

use std::ffi::CStr;

use tch::{Kind, Tensor};

use super::launch::{Launch, block_count, rows_and_columns};
use super::operation::{Operation, Output, write};
use super::softmax::{BlockSummaries, LOGITS_PER_BLOCK};
use crate::Result;

pub(crate) struct Score<'a> {
    pub logits: &'a Tensor,
    pub temperature: f64,
    /// The log-sum-exp of the tempered logits. Shape: `[rows]`.
    pub log_totals: &'a Tensor,
    /// Shape: `[rows]`.
    pub entropies: &'a Tensor,
}

impl Operation for Score<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::score"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        let entropies = Output { least_length: 0.1, ..Output::written("entropies", self.entropies) };
        vec![Output::written("log_totals", self.log_totals), entropies]
    }

    fn run_twin(&self) {
        let tempered =
            if self.temperature == 1.0 { self.logits.shallow_clone() } else { self.logits / self.temperature };
        let logprobs = tempered.log_softmax(1, Kind::Float);
        // Any token's logit less its log-probability gives the total. The likeliest token's gives it most exactly.
        write(self.log_totals, &(tempered.amax(1, false) - logprobs.amax(1, false)));
        write(self.entropies, &-logprobs.exp().g_mul_(&logprobs).sum_dim_intlist(1, false, Kind::Float));
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (rows, _) = rows_and_columns(self.logits);
        let blocks = BlockSummaries::new(self.logits, &self.log_totals.full_like(self.temperature))?;
        let score = Launch::new("score", &[rows])
            .tensor("summaries", &blocks.summaries)
            .tensor("log_totals", self.log_totals)
            .tensor("entropies", self.entropies)
            .int("block_count", blocks.block_count);
        Ok(vec![blocks.launch, score])
    }
}

/// The tokens whose log-probabilities were taken, row by row. A row that trajectories share can have several.
pub(crate) struct Targets {
    /// Each target's row of the logits.
    pub rows: Tensor,
    pub tokens: Tensor,
    /// Where each row's targets start, and then their total number. Shape: `[rows + 1]`.
    pub starts: Tensor,
}

/// The gradient of the logits, from those of the targets' log-probabilities and of the rows' entropies.
pub(crate) struct ScoreBackward<'a> {
    /// The forward operation, with its results.
    pub forward: Score<'a>,
    pub targets: &'a Targets,
    pub target_gradients: &'a Tensor,
    pub entropy_gradients: &'a Tensor,
    /// In the model's precision. Shape: `[rows, vocabulary]`.
    pub gradient: &'a Tensor,
}

impl Operation for ScoreBackward<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::score_backward"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::written("gradient", self.gradient)]
    }

    /// With p a probability and H the entropy, a target contributes `one_hot - p`, and the entropy `-p (log p + H)`.
    fn run_twin(&self) {
        let Score { logits, temperature, log_totals, entropies } = self.forward;
        let target_gradients = self.target_gradients / temperature;
        let entropy_gradients = self.entropy_gradients / temperature;
        let row_sums = entropies.zeros_like().index_add_(0, &self.targets.rows, &target_gradients);
        let row_terms = row_sums + &entropy_gradients * entropies;

        // The steps are made in place, since each temporary would be as large as the logits.
        let mut logprobs = (logits / temperature).g_sub_(&log_totals.unsqueeze(1));
        let mut gradient = logprobs.exp();
        gradient *= logprobs.g_mul_(&-entropy_gradients.unsqueeze(1)).g_sub_(&row_terms.unsqueeze(1));
        let _ = gradient.index_put_(&[Some(&self.targets.rows), Some(&self.targets.tokens)], &target_gradients, true);
        write(self.gradient, &gradient);
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (rows, vocabulary) = rows_and_columns(self.gradient);
        let launch = Launch::new("score_backward", &[rows, block_count(vocabulary, LOGITS_PER_BLOCK)])
            .tensor("logits", self.forward.logits)
            .tensor("log_totals", self.forward.log_totals)
            .tensor("entropies", self.forward.entropies)
            .tensor("entropy_gradients", self.entropy_gradients)
            .tensor("target_starts", &self.targets.starts)
            .tensor("target_tokens", &self.targets.tokens)
            .tensor("target_gradients", self.target_gradients)
            .tensor("gradient", self.gradient)
            .int("vocabulary", vocabulary)
            .float("temperature", self.forward.temperature);
        Ok(vec![launch])
    }
}
