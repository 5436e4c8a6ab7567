//! Losses per trained token. Every tensor here has the shape `[tokens]`.

use forage_core::recipe::{Algorithm, ImportanceWeights, Train};
use tch::Tensor;

use crate::head::Scored;

/// Keeps `exp` and its gradient finite.
const LARGEST_LOG_RATIO: f64 = 20.0;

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

/// PPO's clipped surrogate with a dual clip, times an importance weight, less the entropy bonus.
///
/// GRPO adds the KL to the reference, which PPO has already put in the reward. `train.importance_weights` must have been
/// decided by [`forage_core::recipe::Recipe::importance_weights`]: `auto` counts as `stale` here.
pub fn clipped_surrogate(scored: &Scored, evidence: &Evidence, train: &Train) -> TokenLoss {
    let Scored { logprob, entropy, .. } = scored;
    let Evidence { advantage, sampler_logprob, on_policy, .. } = evidence;
    let old_logprob = evidence.old_logprob.as_ref().unwrap_or(logprob).detach();

    let ratio = log_ratio(logprob, &old_logprob).exp();
    let ratio_if_good = ratio.clamp_max(1.0 + train.clip);
    let ratio_if_bad = ratio.clamp(1.0 - train.clip, train.dual_clip);
    let clipped_ratio = ratio_if_good.where_self(&advantage.ge(0), &ratio_if_bad);

    // The sampler differs from π_old where its weights were older, and in bf16 also by rounding.
    let sampler_log_ratio = log_ratio(&old_logprob, sampler_logprob);
    let log_weight = match train.importance_weights {
        ImportanceWeights::All => sampler_log_ratio.shallow_clone(),
        ImportanceWeights::Stale | ImportanceWeights::Auto => &sampler_log_ratio * (1.0_f64 - on_policy),
    };
    let importance_weight = log_weight.exp().clamp_max(train.importance_cap);
    let mut loss = -importance_weight * &clipped_ratio * advantage;

    let kl = match &evidence.reference_logprob {
        Some(reference_logprob) => kl_estimate(&log_ratio(reference_logprob, logprob)),
        None => logprob.zeros_like(),
    };
    if train.algorithm == Algorithm::Grpo {
        loss += &kl * train.kl;
    }
    if train.entropy > 0.0 {
        loss -= entropy * train.entropy;
    }
    TokenLoss { loss, kl, clipped: clipped_ratio.ne_tensor(&ratio), gap: sampler_log_ratio.abs() * on_policy }
}

/// Each token's estimate of the KL from the sampler to π_old. It is 0 for stale tokens.
pub(crate) fn sampler_kl(scored: &Scored, evidence: &Evidence) -> Tensor {
    let old_logprob = evidence.old_logprob.as_ref().unwrap_or(&scored.logprob).detach();
    kl_estimate(&log_ratio(&old_logprob, &evidence.sampler_logprob)) * &evidence.on_policy
}

/// The k3 estimate of KL(p ‖ q), from log(q / p) at a token that was drawn from p. It is never negative.
fn kl_estimate(log_ratio: &Tensor) -> Tensor {
    log_ratio.expm1() - log_ratio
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
