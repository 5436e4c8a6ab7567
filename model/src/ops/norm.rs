//! RMS norm: by itself, after a residual sum, and going back. Activations are `[tokens, width]`.

use std::ffi::CStr;

use tch::{Kind, Tensor};

use super::launch::{Launch, block_count, rows_and_columns};
use super::operation::{Operation, Output, write};
use crate::{Result, kernel};

/// A norm multiplies by `weight + offset`.
pub(crate) struct NormWeights {
    pub weight: Tensor,
    /// Gemma stores the difference from 1, which 16 bits could not hold once the 1 is added. Others have 0 here.
    pub offset: f64,
    pub epsilon: f64,
}

impl NormWeights {
    pub fn share(&self) -> Self {
        Self { weight: self.weight.shallow_clone(), ..*self }
    }

    /// `weight + offset`. libtorch's norm computes in this tensor's precision.
    pub fn scale(&self) -> Tensor {
        if self.offset == 0.0 { self.weight.shallow_clone() } else { self.weight.to_kind(Kind::Float) + self.offset }
    }

    /// The norm in libtorch, over the last axis. It is differentiable.
    pub fn apply(&self, hidden: &Tensor) -> Tensor {
        let scale = self.scale();
        hidden.to_kind(scale.kind()).rms_norm(scale.size(), Some(&scale), self.epsilon).to_kind(hidden.kind())
    }

    /// The arguments that end every norm kernel's list.
    fn finish_launch(&self, launch: Launch) -> Launch {
        launch.int("width", self.weight.size()[0]).float("epsilon", self.epsilon).float("weight_offset", self.offset)
    }
}

/// `normed = rms_norm(hidden)`
pub(crate) struct Norm<'a> {
    pub hidden: &'a Tensor,
    pub weights: &'a NormWeights,
    pub normed: &'a Tensor,
}

impl Operation for Norm<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::norm"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::written("normed", self.normed)]
    }

    fn run_twin(&self) {
        write(self.normed, &self.weights.apply(self.hidden));
    }

    fn run_on_cpu(&self) {
        kernel::rms_norm(self.hidden, &self.weights.scale(), self.weights.epsilon as f32, self.normed);
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (tokens, _) = rows_and_columns(self.hidden);
        let launch = Launch::new("norm", &[tokens])
            .tensor("hidden", self.hidden)
            .tensor("weight", &self.weights.weight)
            .tensor("normed", self.normed);
        Ok(vec![self.weights.finish_launch(launch)])
    }
}

/// `residual += update`, and then `normed = rms_norm(residual)`.
pub(crate) struct AddNorm<'a> {
    pub residual: &'a Tensor,
    pub update: &'a Tensor,
    pub weights: &'a NormWeights,
    pub normed: &'a Tensor,
}

impl AddNorm<'_> {
    /// Makes the sum, and returns the operation that is left.
    fn add(&self) -> Norm<'_> {
        let _ = self.residual.shallow_clone().g_add_(self.update);
        Norm { hidden: self.residual, weights: self.weights, normed: self.normed }
    }
}

impl Operation for AddNorm<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::add_norm"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::updated("residual", self.residual), Output::written("normed", self.normed)]
    }

    fn run_twin(&self) {
        self.add().run_twin();
    }

    fn run_on_cpu(&self) {
        self.add().run_on_cpu();
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (tokens, _) = rows_and_columns(self.residual);
        let launch = Launch::new("add_norm", &[tokens])
            .tensor("residual", self.residual)
            .tensor("update", self.update)
            .tensor("weight", &self.weights.weight)
            .tensor("normed", self.normed);
        Ok(vec![self.weights.finish_launch(launch)])
    }
}

/// The gradient of a norm's input, from that of its output.
pub(crate) struct NormBackward<'a> {
    pub hidden: &'a Tensor,
    pub weights: &'a NormWeights,
    pub upstream: &'a Tensor,
    pub hidden_gradient: &'a Tensor,
    /// Each token's 1 / RMS in f32, which [`NormWeightBackward`] needs. Shape: `[tokens]`.
    pub inverse_rms: &'a Tensor,
}

impl Operation for NormBackward<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::norm_backward"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::written("hidden_gradient", self.hidden_gradient), Output::written("inverse_rms", self.inverse_rms)]
    }

    fn run_twin(&self) {
        let hidden = self.hidden.to_kind(Kind::Float);
        let inverse_rms = (hidden.square().mean_dim(1, true, Kind::Float) + self.weights.epsilon).rsqrt();
        let normed = hidden * &inverse_rms;
        let scaled = self.upstream.to_kind(Kind::Float) * self.weights.scale();
        // Stretching a row does not change its norm, so the gradient loses its part along the row.
        let along_row = (&normed * &scaled).mean_dim(1, true, Kind::Float);
        write(self.hidden_gradient, &((scaled - normed * along_row) * &inverse_rms));
        write(self.inverse_rms, &inverse_rms.squeeze_dim(1));
    }

    fn run_on_cpu(&self) {
        let gradients = kernel::NormGradients { hidden: self.hidden_gradient, inverse_rms: self.inverse_rms };
        let epsilon = self.weights.epsilon as f32;
        kernel::rms_norm_backward(self.hidden, &self.weights.scale(), epsilon, self.upstream, gradients);
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (tokens, _) = rows_and_columns(self.hidden);
        let launch = Launch::new("norm_backward", &[tokens])
            .tensor("hidden", self.hidden)
            .tensor("weight", &self.weights.weight)
            .tensor("upstream", self.upstream)
            .tensor("hidden_gradient", self.hidden_gradient)
            .tensor("inverse_rms_of_rows", self.inverse_rms);
        Ok(vec![self.weights.finish_launch(launch)])
    }
}

/// The gradient of a norm's weight, summed over each group of tokens. The caller adds the groups up, in a fixed order.
pub(crate) struct NormWeightBackward<'a> {
    pub hidden: &'a Tensor,
    pub upstream: &'a Tensor,
    pub inverse_rms: &'a Tensor,
    /// In f32. Shape: `[groups, width]`.
    pub partial_sums: &'a Tensor,
}

impl NormWeightBackward<'_> {
    const TOKENS_PER_GROUP: i64 = 32;
    const COLUMNS_PER_PROGRAM: i64 = 128;

    pub fn group_count(tokens: i64) -> i64 {
        block_count(tokens, Self::TOKENS_PER_GROUP)
    }
}

impl Operation for NormWeightBackward<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::norm_weight_backward"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::written("partial_sums", self.partial_sums)]
    }

    fn run_twin(&self) {
        let (tokens, width) = rows_and_columns(self.hidden);
        let gradients = self.hidden * self.inverse_rms.unsqueeze(1) * self.upstream;
        let missing_rows = Self::group_count(tokens) * Self::TOKENS_PER_GROUP - tokens;
        let groups = gradients.constant_pad_nd([0, 0, 0, missing_rows]).view([-1, Self::TOKENS_PER_GROUP, width]);
        write(self.partial_sums, &groups.sum_dim_intlist(1, false, Kind::Float));
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (tokens, width) = rows_and_columns(self.hidden);
        let grid = [Self::group_count(tokens), block_count(width, Self::COLUMNS_PER_PROGRAM)];
        let launch = Launch::new("norm_weight_backward", &grid)
            .tensor("hidden", self.hidden)
            .tensor("upstream", self.upstream)
            .tensor("inverse_rms_of_rows", self.inverse_rms)
            .tensor("partial_sums", self.partial_sums)
            .int("row_count", tokens)
            .int("width", width);
        Ok(vec![launch])
    }
}
