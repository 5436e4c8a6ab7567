//! What makes a recipe's values valid.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use super::{Algorithm, Judge, JudgeBackend, Prefetch, Recipe, Verdict};
use crate::advantage::Baseline;
use crate::reward::{Reward, RewardKind};

/// Far above any real run, and low enough that sums and products of counts cannot overflow.
const MOST: usize = 1_000_000;

/// What a recipe is loaded for, which decides the keys that it cannot do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Training,
    Evaluation,
    /// A command that reads a few of the keys.
    Settings,
}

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
    pub fn mistakes(&self, purpose: Use) -> Vec<String> {
        let mut found = Mistakes::default();
        self.check_presence(purpose, &mut found);
        self.check_ranges(&mut found);
        self.check_combinations(&mut found);
        self.check_baselines(&mut found);
        self.rewards.iter().for_each(|reward| check_reward(reward, &mut found));
        check_judge("judge", &self.judge, &mut found);
        self.eval.judge.iter().for_each(|judge| check_judge("eval.judge", judge, &mut found));
        found.0
    }

    fn check_ranges(&self, found: &mut Mistakes) {
        within!(found, self, 1..=MOST, rollout.group_size, rollout.prompt_tokens, rollout.turn_tokens);
        within!(found, self, 1..=MOST, rollout.query_tokens, retrieval.top_k);
        within!(found, self, 1..=MOST, warm_start.batch_size, train.groups_per_step, train.epochs, train.mini_batches);
        within!(found, self, 1..=MOST, actor.kv_cache_mb, actor.batch_tokens, actor.concurrent_tasks);
        within!(found, self, 1..=MOST, learner.micro_batch_tokens, learner.head_chunk_tokens);
        within!(found, self, 0..=MOST, rollout.max_searches, rollout.thought_tokens, learner.activations_mb);
        within!(found, self, 8..=MOST, rollout.observation_tokens);
        within!(found, self, 0..=MOST as u32, warm_start.steps, train.steps, train.max_lag);
        within!(found, self, 1..=MOST as u32, learner.checkpoint_every);
        within!(found, self, 1..=MOST as u64, actor.call_seconds, actor.lease_seconds);
        within!(found, self, 0..=1024, model.threads);
        within!(found, self, 1..=1024, lora.rank);
        within!(found, self, 2..=1024, learner.checkpoints_kept);
        within!(found, self, 0.001..=10_000.0, lora.alpha, train.max_grad_norm);
        within!(found, self, 0.01..=10.0, rollout.temperature);
        within!(found, self, 0.01..=1.0, rollout.top_p);
        within!(found, self, 0.0..=1.0, warm_start.learning_rate, train.learning_rate, train.weight_decay, train.clip);
        within!(found, self, 0.0..=100.0, train.kl, train.contrast_weight);
        within!(found, self, 1.0..=1000.0, train.dual_clip, train.importance_cap);
        within!(found, self, 0.0..=1.0, train.warmup_ratio, train.entropy, ppo.gamma, ppo.lambda);
        within!(found, self, 0.0..=1.0, ppo.critic_learning_rate, ppo.critic_warmup_ratio);
        within!(found, self, 0.001..=10_000.0, ppo.value_clip);
        found.within("retrieval.max_tokens", self.retrieval.encoder_spec().max_tokens, 8..=MOST);
        if self.eval.temperature != 0.0 {
            within!(found, self, 0.01..=10.0, eval.temperature);
        }
        found.within("eval.max_searches", self.eval.max_searches.unwrap_or(0), 0..=MOST);
    }

    fn check_presence(&self, purpose: Use, found: &mut Mistakes) {
        let (key, data) = match purpose {
            Use::Training if self.final_version() == 0 && self.evaluates() => ("data.eval", &self.data.eval),
            Use::Training => ("data.train", &self.data.train),
            Use::Evaluation => ("data.eval", &self.data.eval),
            Use::Settings => return,
        };
        found.require(!self.model.name.is_empty(), "model.name is missing: give a hub id or a folder");
        found.require(data.is_some(), &format!("{key} is missing: set it in the recipe or with --set"));
        found.require(!self.rewards.is_empty(), "rewards is missing: add a [[rewards]] table with a kind");
    }

    fn check_baselines(&self, found: &mut Mistakes) {
        let rollout = &self.rollout;
        found.require(
            self.train.algorithm != Algorithm::Sft || (rollout.max_searches == 0 && rollout.group_size == 1),
            "sft needs rollout.group_size = 1 and rollout.max_searches = 0: give it passages with rollout.prefetch",
        );
        found.require(!rollout.paste || rollout.prefetch != Prefetch::None, "rollout.paste needs rollout.prefetch");
        found.require(
            !rollout.paste || self.final_version() == 0,
            "rollout.paste leaves nothing to train: set train.steps and warm_start.steps to 0",
        );
    }

    fn check_combinations(&self, found: &mut Mistakes) {
        let names: HashSet<String> = self.rewards.iter().map(Reward::metric).collect();
        found.require(names.len() == self.rewards.len(), "rewards has the same term twice");
        found.require(
            self.train.algorithm == Algorithm::Grpo || self.train.baseline == Baseline::None,
            "train.baseline is for GRPO: PPO has its critic, and SFT has no advantages",
        );
        found.require(
            !self.tunes_fully() || self.model.adapter.is_none(),
            "model.adapter is for train.tuning = \"lora\": merge it with `forage export`, and name that as model.name",
        );
        found.require(self.tunes_fully() || !self.learner.offload, "learner.offload is for train.tuning = \"full\"");
        found.require(
            self.rollout.guided || self.rollout.min_searches == 0,
            "rollout.min_searches needs rollout.guided",
        );
        found.require(
            self.rollout.min_searches <= self.rollout.max_searches,
            "rollout.min_searches cannot exceed rollout.max_searches",
        );
        let retrieval = &self.retrieval;
        let sources = [retrieval.corpus.is_some(), retrieval.index.is_some(), retrieval.url.is_some()];
        found.require(
            sources.into_iter().filter(|&set| set).count() <= 1,
            "only one of retrieval.corpus, retrieval.index and retrieval.url can be set",
        );
        found.require(retrieval.url.as_deref().is_none_or(is_url), "retrieval.url must start with http:// or https://");
        found.require(
            self.rewards.iter().all(|reward| reward.kind != RewardKind::Hit || reward.depth() <= retrieval.top_k),
            "a hit reward's k cannot exceed retrieval.top_k",
        );
        found.require(
            self.train.mini_batches <= self.train.groups_per_step.max(1),
            "train.mini_batches cannot exceed train.groups_per_step",
        );
        found.require(
            !self.eval.swap_profiles || retrieval.is_personal(),
            "eval.swap_profiles needs searches over profiles, not over a corpus",
        );
        let on_cpu = [&self.model.device, &self.retrieval.device, &self.judge.device].iter().all(|each| *each == "cpu");
        found.require(
            !self.deterministic || (on_cpu && self.train.max_lag == 0),
            "deterministic needs train.max_lag = 0 and every device to be \"cpu\"",
        );
        let tags = [&self.tags.think, &self.tags.search, &self.tags.information, &self.tags.answer];
        found.require(
            tags.iter().all(|name| is_word(name)) && HashSet::from(tags).len() == tags.len(),
            "tags must be four different words, without brackets",
        );
    }
}

fn is_word(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn is_url(address: &str) -> bool {
    address.starts_with("http://") || address.starts_with("https://")
}

fn check_reward(reward: &Reward, found: &mut Mistakes) {
    found.within("rewards.weight", reward.weight, -1000.0..=1000.0);
    found.within("rewards.k", reward.depth(), 1..=MOST);
    found.require(reward.k.is_none() || reward.kind == RewardKind::Hit, "rewards.k is for the kind hit");
    if reward.kind == RewardKind::Remote {
        found.require(reward.name.as_deref().is_some_and(is_word), "a remote reward needs a name, as one word");
        let reachable = reward.url.as_deref().is_some_and(|url| url.starts_with("http://"));
        found.require(reachable, "a remote reward needs a url that starts with http://");
    } else {
        found.require(
            reward.name.is_none() && reward.url.is_none(),
            "rewards.name and rewards.url are for the kind remote",
        );
    }
}

fn check_judge(table: &str, judge: &Judge, found: &mut Mistakes) {
    if let Some(batch_tokens) = judge.batch_tokens {
        found.within(&format!("{table}.batch_tokens"), batch_tokens, 1..=MOST);
    }
    if judge.backend == JudgeBackend::Openai {
        found.require(
            judge.url.as_deref().is_some_and(is_url),
            &format!("{table}.url must start with http:// or https://"),
        );
        found.require(
            judge.verdict == Verdict::Likeliest,
            &format!("{table}.verdict must be likeliest for the openai back end"),
        );
    }
    found.within(&format!("{table}.concurrency"), judge.concurrency, 1..=MOST);
    found.within(&format!("{table}.kv_cache_mb"), judge.kv_cache_mb, 1..=MOST);
    found.within(&format!("{table}.similarity_floor"), judge.similarity_floor, -1.0..=1.0);
    found.within(&format!("{table}.similarity_ceiling"), judge.similarity_ceiling, -1.0..=1.0);
    found.require(
        judge.similarity_floor < judge.similarity_ceiling,
        &format!("{table}.similarity_floor must be below {table}.similarity_ceiling"),
    );
}
