//! Units of work and their results, as they pass between the coordinator and its workers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::example::Example;
use crate::trajectory::NonPersonalized;

/// Stored bytes, named by their content.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Artifact {
    pub sha256: String,
    pub bytes: u64,
}

impl Artifact {
    pub fn of(content: &[u8]) -> Self {
        Self { sha256: sha256(content), bytes: content.len() as u64 }
    }
}

/// The artifacts that a bundle consists of, by the checksum of its listing.
pub type Parts = BTreeMap<String, Vec<Artifact>>;

pub fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// The policy after `version` updates, the warm start's included. Version 0 is the pretrained model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weights {
    pub version: u32,
    pub artifact: Artifact,
}

/// A version that a job can go on from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub weights: Weights,
    /// The policy, the critic and their optimizers. `None` for bare weights.
    pub state: Option<Artifact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Demonstrate,
    Train,
    Evaluate,
}

/// One example, leased to an actor, which returns one group.
#[derive(Clone, Debug, PartialEq)]
pub struct Task<Question = Example> {
    pub purpose: Purpose,
    pub example: Question,
    pub epoch: u64,
    /// `None` stands for the pretrained model, here and in `reference`.
    pub policy: Option<Weights>,
    pub reference: Option<Weights>,
    /// The reference model's answer, if an earlier task already made it.
    pub non_personalized: Option<NonPersonalized>,
}

impl<Question> Task<Question> {
    pub fn with_example(self, example: Example) -> Task {
        let Self { purpose, epoch, policy, reference, non_personalized, .. } = self;
        Task { purpose, example, epoch, policy, reference, non_personalized }
    }
}

/// What the learner saw during one update. Means are over trained tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UpdateStats {
    pub loss: f64,
    pub kl: f64,
    pub entropy: f64,
    pub learning_rate: f64,
    pub clipped_share: f64,
    pub grad_norm: f64,
    /// The largest difference between the sampler's and the learner's log-probability of an on-policy token.
    pub logprob_gap_max: f64,
    /// The mean KL from the sampler to the learner over on-policy tokens. `None` if the update had no such token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampler_kl: Option<f64>,
    pub trained_tokens: u64,
    /// Tokens in one forward pass, after sharing prefixes.
    pub computed_tokens: u64,
    /// Optimizer steps left out because the gradient was not finite.
    pub skipped_steps: u32,
    pub learner_seconds: f64,
    /// The part of `learner_seconds` that went to passes without a gradient: the reference's, π_old's and the critic's.
    pub forward_seconds: f64,
    /// Writing and uploading the new weights.
    pub publish_seconds: f64,
    /// The size of the weights, and how much an actor that has the version before must download.
    pub weights_bytes: u64,
    pub sync_bytes: u64,
    /// This and the rest are PPO's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_loss: Option<f64>,
    /// The share of the returns' variance that the critic predicted before this update. `None` if they had none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explained_variance: Option<f64>,
    /// The mean advantage of each scored trajectory's tokens, in the order of the batch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advantages: Vec<f64>,
}

impl UpdateStats {
    pub fn is_finite(&self) -> bool {
        let means = [self.loss, self.kl, self.entropy, self.clipped_share, self.grad_norm];
        let others = [
            self.learning_rate,
            self.logprob_gap_max,
            self.learner_seconds,
            self.forward_seconds,
            self.publish_seconds,
        ];
        let of_ppo = self.value_loss.iter().chain(&self.explained_variance).chain(&self.advantages);
        means.iter().chain(&others).chain(&self.sampler_kl).chain(of_ppo).all(|value| value.is_finite())
    }
}
