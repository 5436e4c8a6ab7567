//! What makes a recipe's values valid.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use super::Recipe;
use crate::reward::RewardKind;

/// Far above any real run, and low enough that sums and products of counts cannot overflow.
const MOST: usize = 1_000_000;

#[derive(Default)]
struct Mistakes(Vec<String>);

impl Mistakes {
    fn require(&mut self, holds: bool, complaint: &str) {
        if !holds {
            self.0.push(complaint.to_owned());
        }
    }

    fn within<T: PartialOrd + Display>(&mut self, key: &str, value: T, range: RangeInclusive<T>) {
        if !range.contains(&value) {
            self.0.push(format!("{key} is {value}, but must be from {} to {}", range.start(), range.end()));
        }
    }
}

/// Checks each `table.key` against a range, and names it when it falls outside.
macro_rules! within {
    ($mistakes:ident, $recipe:ident, $range:expr, $($table:ident.$key:ident),+) => {
        $($mistakes.within(concat!(stringify!($table), ".", stringify!($key)), $recipe.$table.$key, $range);)+
    };
}

impl Recipe {
    /// Every mistake at once, each naming its key.
    pub fn mistakes(&self) -> Vec<String> {
        let mut found = Mistakes::default();
        self.check_ranges(&mut found);
        self.check_combinations(&mut found);
        found.0
    }

    fn check_ranges(&self, found: &mut Mistakes) {
        within!(found, self, 1..=MOST, rollout.group_size, rollout.prompt_tokens, rollout.turn_tokens);
        within!(found, self, 1..=MOST, rollout.query_tokens, retrieval.top_k, judge.kv_cache_mb);
        within!(found, self, 1..=MOST, warm_start.batch_size, train.groups_per_step, train.epochs, train.mini_batches);
        within!(found, self, 1..=MOST, actor.kv_cache_mb, actor.batch_tokens, actor.concurrent_tasks);
        within!(found, self, 1..=MOST, learner.micro_batch_tokens, learner.head_chunk_tokens);
        within!(found, self, 0..=MOST, rollout.max_searches, rollout.thought_tokens, learner.activations_mb);
        within!(found, self, 8..=MOST, rollout.observation_tokens, retrieval.max_tokens);
        within!(found, self, 0..=MOST as u32, warm_start.steps, train.steps, train.max_lag);
        within!(found, self, 1..=MOST as u32, learner.checkpoint_every);
        within!(found, self, 1..=MOST as u64, actor.call_seconds, actor.lease_seconds);
        within!(found, self, 0..=1024, model.threads);
        within!(found, self, 1..=1024, lora.rank);
        within!(found, self, 0.001..=10_000.0, lora.alpha, train.max_grad_norm);
        within!(found, self, 0.01..=10.0, rollout.temperature);
        within!(found, self, 0.01..=1.0, rollout.top_p);
        within!(found, self, 0.0..=1.0, warm_start.learning_rate, train.learning_rate, train.weight_decay, train.clip);
        within!(found, self, 0.0..=100.0, train.kl, train.contrast_weight);
        within!(found, self, 1.0..=1000.0, train.dual_clip);
        within!(found, self, -1.0..=1.0, judge.similarity_floor, judge.similarity_ceiling);
        if self.eval.temperature != 0.0 {
            within!(found, self, 0.01..=10.0, eval.temperature);
        }
        found.within("eval.max_searches", self.eval.max_searches.unwrap_or(0), 0..=MOST);
        for reward in &self.rewards {
            found.within("rewards.weight", reward.weight, -1000.0..=1000.0);
        }
    }

    fn check_combinations(&self, found: &mut Mistakes) {
        found.require(!self.model.name.is_empty(), "model.name is missing: give a hub id or a folder");
        found.require(self.data.train.is_some(), "data.train is missing: set it in the recipe or with --set");
        found.require(!self.rewards.is_empty(), "rewards is missing: add a [[rewards]] table with a kind");
        let kinds: HashSet<&str> = self.rewards.iter().map(|reward| reward.kind.metric()).collect();
        found.require(kinds.len() == self.rewards.len(), "rewards names a kind twice");
        found.require(
            self.train.mini_batches <= self.train.groups_per_step.max(1),
            "train.mini_batches cannot exceed train.groups_per_step",
        );
        found.require(
            !self.uses(RewardKind::Rubric) || self.judge.similarity_floor < self.judge.similarity_ceiling,
            "judge.similarity_floor must be below judge.similarity_ceiling",
        );
        found.require(
            !self.eval.swap_profiles || self.retrieval.corpus.is_none(),
            "eval.swap_profiles needs searches over profiles, but retrieval.corpus is set",
        );
        let on_cpu = [&self.model.device, &self.retrieval.device, &self.judge.device].iter().all(|each| *each == "cpu");
        found.require(
            !self.deterministic || (on_cpu && self.train.max_lag == 0),
            "deterministic needs train.max_lag = 0 and every device to be \"cpu\"",
        );
        let tags = [&self.tags.think, &self.tags.search, &self.tags.information, &self.tags.answer];
        let is_word = |name: &&String| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        found.require(
            tags.iter().all(is_word) && HashSet::from(tags).len() == tags.len(),
            "tags must be four different words, without brackets",
        );
    }
}
