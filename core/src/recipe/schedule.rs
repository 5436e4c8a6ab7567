//! What happens at each update of a job: its learning rate, and whether it is evaluated or checkpointed.
//!
//! A *version* counts all updates, and a *step* counts only those after the warm start. With 3 warm-start steps,
//! versions 1 to 3 come from the warm start, version 3 is step 0, and version 4 is step 1.

use super::keys::{Algorithm, Recipe};

impl Recipe {
    /// The version of the finished policy.
    pub fn final_version(&self) -> u32 {
        self.warm_start.steps + self.train.steps
    }

    /// The RL step that made `version`: 0 at the end of the warm start, and `None` before it.
    pub fn step_of(&self, version: u32) -> Option<u32> {
        version.checked_sub(self.warm_start.steps)
    }

    /// Whether the update that makes `version` belongs to the warm start.
    pub fn is_warm_start(&self, version: u32) -> bool {
        version <= self.warm_start.steps
    }

    /// Whether the update that makes `version` is supervised: it imitates its trajectories and ignores their rewards.
    pub fn is_supervised(&self, version: u32) -> bool {
        self.is_warm_start(version) || self.train.algorithm == Algorithm::Sft
    }

    /// Whether `version` is evaluated: at step 0, every `eval.every` steps, and at the last step.
    pub fn evaluates_at(&self, version: u32) -> bool {
        let Some(step) = self.step_of(version) else {
            return false;
        };
        // Step 0 is a multiple of every number, and it is the only multiple of 0.
        let is_due = step.is_multiple_of(self.eval.every) || step == self.train.steps;
        self.evaluates() && is_due
    }

    /// Whether `version` gets a checkpoint. An evaluated version always does, so that the best one can be kept.
    pub fn checkpoints_at(&self, version: u32) -> bool {
        version.is_multiple_of(self.learner.checkpoint_every)
            || version == self.final_version()
            || self.evaluates_at(version)
    }

    /// The policy's learning rate in the update that makes `version`.
    pub fn learning_rate(&self, version: u32) -> f64 {
        if self.is_warm_start(version) {
            self.warm_start_learning_rate(version)
        } else {
            self.train.learning_rate * self.warmup_factor(version, self.train.warmup_ratio)
        }
    }

    /// The critic's learning rate in the update that makes `version`.
    pub fn critic_learning_rate(&self, version: u32) -> f64 {
        self.ppo.critic_learning_rate * self.warmup_factor(version, self.ppo.critic_warmup_ratio)
    }

    /// The rate decays linearly, so that the last few batches do not bias the choice between searching and answering.
    fn warm_start_learning_rate(&self, version: u32) -> f64 {
        let steps_left = self.warm_start.steps + 1 - version;
        self.warm_start.learning_rate * f64::from(steps_left) / f64::from(self.warm_start.steps)
    }

    /// Rises linearly from 0 to 1 over the first `warmup_ratio` of the RL steps, and then stays at 1.
    fn warmup_factor(&self, version: u32, warmup_ratio: f64) -> f64 {
        let step = f64::from(self.step_of(version).unwrap_or(0));
        let warmup_steps = (warmup_ratio * f64::from(self.train.steps)).max(1.0);
        (step / warmup_steps).min(1.0)
    }
}
