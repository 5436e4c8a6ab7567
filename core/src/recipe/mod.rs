//! A recipe: everything that defines a training job. docs/recipes.md explains each key.

mod encoder;
mod outside;
mod rules;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::encoder::EncoderSpec;
pub use self::outside::ADAPTER_FILES;
pub use self::rules::Use;
use crate::advantage::Baseline;
use crate::f1::F1;
use crate::reward::{Reward, RewardKind};
use crate::tags::Tags;

/// Declares a table of the recipe, with each key's default beside it.
macro_rules! table {
    ($name:ident { $($(#[$doc:meta])* $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

macro_rules! choice {
    ($name:ident { $($(#[$doc:meta])* $variant:ident),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }
    };
}

table!(Recipe {
    seed: u64 = 1,
    deterministic: bool = false,
    model: Model = Model::default(),
    lora: Lora = Lora::default(),
    data: Data = Data::default(),
    prompts: PromptFiles = PromptFiles::default(),
    tags: Tags = Tags::default(),
    rollout: Rollout = Rollout::default(),
    retrieval: Retrieval = Retrieval::default(),
    judge: Judge = Judge::default(),
    rewards: Vec<Reward> = Vec::new(),
    f1: F1 = F1::default(),
    warm_start: WarmStart = WarmStart::default(),
    train: Train = Train::default(),
    ppo: Ppo = Ppo::default(),
    eval: Eval = Eval::default(),
    actor: Actor = Actor::default(),
    learner: Learner = Learner::default(),
});

table!(Model {
    /// A hub id or a folder.
    name: String = String::new(),
    revision: String = "main".into(),
    /// A PEFT adapter to start from, such as a run's export.
    adapter: Option<PathBuf> = None,
    device: String = "cpu".into(),
    dtype: Dtype = Dtype::F32,
    cpu_kernel: bool = true,
    /// 0 uses every core.
    threads: usize = 0,
});

choice!(Dtype { F32, Bf16 });

table!(Lora { rank: usize = 16, alpha: f64 = 32.0 });

table!(Data { train: Option<PathBuf> = None, eval: Option<PathBuf> = None, });

table!(PromptFiles {
    search: Option<PathBuf> = None,
    direct: Option<PathBuf> = None,
    reminder: Option<PathBuf> = None,
    last_turn: Option<PathBuf> = None,
    judge: Option<PathBuf> = None,
    rewrite: Option<PathBuf> = None,
});

table!(Rollout {
    group_size: usize = 5,
    temperature: f64 = 1.0,
    top_p: f64 = 1.0,
    guided: bool = false,
    max_searches: usize = 4,
    /// Guided only. The policy gets no choice until it has used this many turns to search.
    min_searches: usize = 0,
    prompt_tokens: usize = 2048,
    /// The limit on a free turn, or on a guided answer.
    turn_tokens: usize = 500,
    observation_tokens: usize = 500,
    /// Guided only. 0 leaves thoughts out.
    thought_tokens: usize = 0,
    /// Guided only.
    query_tokens: usize = 32,
});

table!(Retrieval {
    /// Without a corpus, an index or a server, each search runs over the asker's own profile.
    corpus: Option<PathBuf> = None,
    /// A folder that `forage index` made.
    index: Option<PathBuf> = None,
    /// A Search-R1 retrieval server.
    url: Option<String> = None,
    method: SearchMethod = SearchMethod::Bm25,
    top_k: usize = 3,
    encoder: String = "intfloat/e5-small-v2".into(),
    /// Unset, the encoder's name decides. The next three override it.
    preset: Option<Preset> = None,
    query_prefix: Option<String> = None,
    passage_prefix: Option<String> = None,
    max_tokens: Option<usize> = None,
    /// How many profile entries stay indexed in memory.
    cached_passages: usize = 500_000,
    device: String = "cpu".into(),
});

choice!(SearchMethod { Bm25, Dense });

choice!(Preset { E5, Contriever, Plain });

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

table!(Judge {
    backend: JudgeBackend = JudgeBackend::Similarity,
    /// A language model for the `model` back end, an encoder for `similarity`, and the server's name for its model for `openai`.
    model: String = "sentence-transformers/all-MiniLM-L6-v2".into(),
    /// The `openai` back end's server, and how many requests it gets at once.
    url: Option<String> = None,
    concurrency: usize = 128,
    verdict: Verdict = Verdict::Likeliest,
    device: String = "cpu".into(),
    dtype: Dtype = Dtype::F32,
    kv_cache_mb: usize = 1024,
    /// The cosine similarities that earn a verdict of 0 and of 2.
    similarity_floor: f64 = 0.2,
    similarity_ceiling: f64 = 0.8,
});

choice!(JudgeBackend { Model, Openai, Similarity });

choice!(Verdict {
    /// 0, 1 or 2.
    Likeliest,
    /// Anything from 0 to 2.
    Expectation,
});

table!(WarmStart { steps: u32 = 0, batch_size: usize = 8, learning_rate: f64 = 1e-3 });

table!(Train {
    algorithm: Algorithm = Algorithm::Grpo,
    tuning: Tuning = Tuning::Lora,
    steps: u32 = 200,
    groups_per_step: usize = 512,
    max_lag: u32 = 0,
    baseline: Baseline = Baseline::None,
    contrast_weight: f64 = 1.0,
    non_personalized: Answerer = Answerer::Reference,
    learning_rate: f64 = 1e-6,
    /// The share of the steps over which the learning rate rises from 0.
    warmup_ratio: f64 = 0.0,
    weight_decay: f64 = 0.01,
    max_grad_norm: f64 = 1.0,
    clip: f64 = 0.2,
    dual_clip: f64 = 3.0,
    /// In the loss under GRPO, and in the reward under PPO.
    kl: f64 = 0.001,
    entropy: f64 = 0.0,
    epochs: usize = 1,
    mini_batches: usize = 1,
});

choice!(Algorithm { Grpo, Ppo });

choice!(Tuning { Lora, Full });

choice!(Answerer { Reference, Policy });

table!(Ppo {
    gamma: f64 = 1.0,
    lambda: f64 = 1.0,
    whiten: bool = true,
    value_clip: f64 = 0.5,
    critic_learning_rate: f64 = 1e-5,
    critic_warmup_ratio: f64 = 0.0,
});

table!(Eval {
    /// Unset takes every row, and 0 turns evaluation off.
    limit: Option<usize> = None,
    /// 0 evaluates only before and after training.
    every: u32 = 0,
    temperature: f64 = 0.0,
    max_searches: Option<usize> = None,
    /// Also evaluates each question with someone else's profile, as a control.
    swap_profiles: bool = false,
    /// Grades held-out answers in place of the judge that training is rewarded by.
    judge: Option<Judge> = None,
    /// The encoder for BERTScore, which is left out without one.
    bertscore_model: Option<String> = None,
    bertscore_layer: Option<usize> = None,
});

table!(Actor {
    kv_cache_mb: usize = 1024,
    batch_tokens: usize = 512,
    concurrent_tasks: usize = 48,
    call_seconds: u64 = 600,
    lease_seconds: u64 = 3600,
});

table!(Learner {
    micro_batch_tokens: usize = 2048,
    activations_mb: usize = 1024,
    head_chunk_tokens: usize = 128,
    /// Keeps only one of the policy, the critic and the reference on the device at a time.
    offload: bool = false,
    checkpoint_every: u32 = 1,
    /// The newest ones. The best is kept too.
    checkpoints_kept: usize = 3,
});

impl Recipe {
    /// The defaults, with the optional tables too, so that every key is there.
    pub fn with_every_table() -> Self {
        Self { eval: Eval { judge: Some(Judge::default()), ..Eval::default() }, ..Self::default() }
    }

    pub fn eval_judge(&self) -> &Judge {
        self.eval.judge.as_ref().unwrap_or(&self.judge)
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

    /// Whether the update that makes `version` belongs to the warm start.
    pub fn is_warm_start(&self, version: u32) -> bool {
        version <= self.warm_start.steps
    }
}
