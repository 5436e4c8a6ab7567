//! Losses per trained token. Every tensor here has the shape `[tokens]`.

use forage_core::recipe::{Algorithm, Train};
use tch::Tensor;

use crate::head::Scored;

/// Keeps `exp` and its gradient finite.
const LARGEST_LOG_RATIO: f64 = 20.0;
/// The cap on a stale token's importance weight.
const LARGEST_WEIGHT: f64 = 2.0;

/// What the loss knows of each token, besides its log-probability under the weights being trained.
pub struct Evidence {
    pub advantage: Tensor,
    /// Under the weights that the update started from. `None` if those are still the weights being trained.
    pub old_logprob: Option<Tensor>,
    pub sampler_logprob: Tensor,
    /// 1 if the sampler had those same weights, and 0 if it had older ones.
    pub on_policy: Tensor,
    /// `None` when the KL term is off.
    pub reference_logprob: Option<Tensor>,
}

impl Evidence {
    pub fn select(&self, index: &Tensor) -> Self {
        let select = |column: &Tensor| column.index_select(0, index);
        Self {
            advantage: select(&self.advantage),
            old_logprob: self.old_logprob.as_ref().map(select),
            sampler_logprob: select(&self.sampler_logprob),
            on_policy: select(&self.on_policy),
            reference_logprob: self.reference_logprob.as_ref().map(select),
        }
    }
}

pub struct TokenLoss {
    pub loss: Tensor,
    pub kl: Tensor,
    pub clipped: Tensor,
    /// Between sampler and learner, and 0 for stale tokens.
    pub gap: Tensor,
}

/// The clipped surrogate with a dual clip, weighted for staleness, less the entropy bonus. GRPO adds the k3 estimate
/// of the KL to the reference, which PPO has already put in the reward.
pub fn clipped_surrogate(Scored { logprob, entropy, .. }: &Scored, evidence: &Evidence, train: &Train) -> TokenLoss {
    let Evidence { advantage, old_logprob, sampler_logprob, on_policy, reference_logprob } = evidence;
    let old_logprob = old_logprob.as_ref().unwrap_or(logprob).detach();
    let ratio = log_ratio(logprob, &old_logprob).exp();
    let capped =
        ratio.clamp_max(1.0 + train.clip).where_self(&advantage.ge(0), &ratio.clamp(1.0 - train.clip, train.dual_clip));
    let drift = log_ratio(&old_logprob, sampler_logprob);
    let weight = (&drift * (1.0_f64 - on_policy)).exp().clamp_max(LARGEST_WEIGHT);
    let kl = reference_logprob.as_ref().map_or_else(
        || logprob.zeros_like(),
        |reference| {
            let log_ratio = log_ratio(reference, logprob);
            log_ratio.expm1() - log_ratio
        },
    );
    let mut loss = -weight * &capped * advantage;
    if train.algorithm == Algorithm::Grpo {
        loss += &kl * train.kl;
    }
    // Its backward goes over the whole vocabulary, so a weight of 0 must not pay for it.
    if train.entropy > 0.0 {
        loss -= entropy * train.entropy;
    }
    TokenLoss { loss, kl, clipped: capped.ne_tensor(&ratio), gap: drift.abs() * on_policy }
}

/// Supervised learning.
pub fn imitation(logprob: &Tensor) -> TokenLoss {
    TokenLoss { loss: -logprob, kl: logprob.zeros_like(), clipped: logprob.zeros_like(), gap: logprob.zeros_like() }
}

/// Half the squared error, which gains nothing from moving a value further than `clip` from the old one.
pub fn clipped_value_error(value: &Tensor, old_value: &Tensor, returns: &Tensor, clip: f64) -> Tensor {
    let clipped = old_value + (value - old_value).clamp(-clip, clip);
    (value - returns).square().maximum(&(clipped - returns).square()) / 2.0
}

fn log_ratio(numerator: &Tensor, denominator: &Tensor) -> Tensor {
    (numerator - denominator).clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
}
