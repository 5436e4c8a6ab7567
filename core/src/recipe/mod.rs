//! A recipe: everything that defines a job, and what follows from its keys.

mod encoder;
mod keys;
mod outside;
mod reference;
mod rules;

pub use self::encoder::EncoderSpec;
pub use self::keys::*;
pub use self::outside::ADAPTER_FILES;
pub(crate) use self::reference::table;
pub use self::rules::Use;
use crate::reward::RewardKind;

impl Retrieval {
    /// Whether searches run over the asker's own profile.
    pub fn is_personal(&self) -> bool {
        self.corpus.is_none() && self.index.is_none() && self.url.is_none()
    }

    /// A server has an encoder of its own.
    pub fn needs_encoder(&self) -> bool {
        self.method == SearchMethod::Dense && self.url.is_none()
    }
}

impl Recipe {
    /// The defaults, with the optional tables too, so that every key is there.
    pub fn with_every_table() -> Self {
        Self { eval: Eval { judge: Some(Judge::default()), ..Eval::default() }, ..Self::default() }
    }

    pub fn eval_judge(&self) -> &Judge {
        self.eval.judge.as_ref().unwrap_or(&self.judge)
    }

    /// `train.importance_weights`, with `auto` decided by the precision.
    pub fn importance_weights(&self) -> ImportanceWeights {
        match (self.train.importance_weights, self.model.dtype) {
            (ImportanceWeights::Auto, Dtype::Bf16) => ImportanceWeights::All,
            (ImportanceWeights::Auto, Dtype::F32) => ImportanceWeights::Stale,
            (chosen, _) => chosen,
        }
    }

    /// The most tokens in one step of this judge's engine.
    pub fn judge_batch_tokens(&self, judge: &Judge) -> usize {
        judge.batch_tokens.unwrap_or(self.actor.batch_tokens)
    }

    pub fn tunes_fully(&self) -> bool {
        self.train.tuning == Tuning::Full
    }

    pub fn uses(&self, kind: RewardKind) -> bool {
        self.rewards.iter().any(|reward| reward.kind == kind)
    }

    pub fn evaluates(&self) -> bool {
        self.data.eval.is_some() && self.eval.limit != Some(0)
    }

    /// Turns a training recipe into one that only evaluates.
    pub fn without_training(mut self) -> Self {
        (self.warm_start.steps, self.train.steps, self.data.train) = (0, 0, None);
        self
    }

    pub fn eval_searches(&self) -> usize {
        self.eval.max_searches.unwrap_or(self.rollout.max_searches)
    }

    /// Whether a job would call the retriever.
    pub fn searches(&self) -> bool {
        self.rollout.max_searches.max(self.eval_searches()) > 0 || self.rollout.prefetch != Prefetch::None
    }

    pub fn evaluates_at(&self, version: u32) -> bool {
        let scheduled = |step: u32| step.is_multiple_of(self.eval.every) || step == self.train.steps;
        self.evaluates() && self.step_of(version).is_some_and(scheduled)
    }

    /// An evaluated version always gets one, so that the best can be kept.
    pub fn checkpoints_at(&self, version: u32) -> bool {
        version.is_multiple_of(self.learner.checkpoint_every)
            || version == self.final_version()
            || self.evaluates_at(version)
    }

    /// The version of the finished policy: one update per step, the warm start's included.
    pub fn final_version(&self) -> u32 {
        self.warm_start.steps + self.train.steps
    }

    /// The RL step that made `version`: 0 at the end of the warm start, and `None` before it.
    pub fn step_of(&self, version: u32) -> Option<u32> {
        version.checked_sub(self.warm_start.steps)
    }

    /// For the update that makes `version`. The warm start's falls linearly, so that its last batches do not tip the
    /// choice between searching and answering to one side.
    pub fn learning_rate(&self, version: u32) -> f64 {
        let WarmStart { steps, learning_rate, .. } = self.warm_start;
        if !self.is_warm_start(version) {
            return self.train.learning_rate * self.warmup(version, self.train.warmup_ratio);
        }
        learning_rate * f64::from(steps + 1 - version) / f64::from(steps)
    }

    pub fn critic_learning_rate(&self, version: u32) -> f64 {
        self.ppo.critic_learning_rate * self.warmup(version, self.ppo.critic_warmup_ratio)
    }

    fn warmup(&self, version: u32, ratio: f64) -> f64 {
        let step = f64::from(self.step_of(version).unwrap_or(0));
        (step / (ratio * f64::from(self.train.steps)).max(1.0)).min(1.0)
    }

    /// Whether the update that makes `version` imitates its trajectories, whatever their rewards.
    pub fn is_supervised(&self, version: u32) -> bool {
        self.is_warm_start(version) || self.train.algorithm == Algorithm::Sft
    }

    /// Whether the update that makes `version` belongs to the warm start.
    pub fn is_warm_start(&self, version: u32) -> bool {
        version <= self.warm_start.steps
    }
}
