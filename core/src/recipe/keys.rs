//! A recipe's keys. Their comments are the manual's, so links in them are relative to docs/.

use std::path::PathBuf;

use super::table;
use crate::advantage::Baseline;
use crate::f1::F1;
use crate::reward::Reward;
use crate::tags::Tags;

macro_rules! choice {
    ($name:ident { $($variant:ident),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($variant,)*
        }
    };
}

table!(Recipe {
    /// Keys every random draw, with the epoch, example, sample and position.
    seed: u64 = 1,
    /// Repeats a run bit for bit, at a cost in speed. Needs CPUs, `train.max_lag = 0` and the same number of threads.
    deterministic: bool = false,
    /// The policy.
    model: Model = Model::default(),
    /// The adapter on every linear layer.
    lora: Lora = Lora::default(),
    /// Files in any of [these layouts](data.md).
    data: Data = Data::default(),
    /// Jinja files that replace the built-in ones of `core/prompts/`. Each also gets `tags`, `guided`, `thinks`, `brief` and
    /// `personal`.
    prompts: PromptFiles = PromptFiles::default(),
    /// The names of the episode's tags, without brackets.
    tags: Tags = Tags::default(),
    /// How [episodes](methods.md) are played.
    rollout: Rollout = Rollout::default(),
    /// [What is searched](retrieval.md). Without a corpus, an index or a server, it is the asker's own profile.
    retrieval: Retrieval = Retrieval::default(),
    /// [The judge](rewards.md#the-judge) of the `rubric` reward.
    judge: Judge = Judge::default(),
    /// A list of [terms](rewards.md), each a `kind` and a `weight`.
    rewards: Vec<Reward> = Vec::new(),
    /// How words are compared, in rewards and in metrics.
    f1: F1 = F1::default(),
    /// Supervised steps on [demonstrations](methods.md#help-for-small-models) of the format, before any others.
    warm_start: WarmStart = WarmStart::default(),
    /// The updates. The optimizer is AdamW.
    train: Train = Train::default(),
    /// For `train.algorithm = "ppo"`.
    ppo: Ppo = Ppo::default(),
    /// [Evaluation](evaluation.md) on `data.eval`.
    eval: Eval = Eval::default(),
    /// These change speed and memory, never what a step means.
    actor: Actor = Actor::default(),
    /// These too change only speed and memory.
    learner: Learner = Learner::default(),
});

table!(Model {
    /// A hub id or a folder with a [model](models.md).
    name: String = String::new(),
    /// A branch, tag or commit on the hub.
    revision: String = "main".into(),
    /// A PEFT LoRA adapter to start from, such as a run's `export/`. It sets the `lora` keys.
    adapter: Option<PathBuf> = None,
    /// `cpu`, `cuda` or `cuda:N`. A missing GPU is an error.
    device: String = "cpu".into(),
    /// `f32` or `bf16`. Master weights and the optimizer stay in f32.
    dtype: Dtype = Dtype::F32,
    /// Uses Forage's vector kernels where the CPU has AVX2. Off, libtorch does everything.
    cpu_kernel: bool = true,
    /// How the policy and a `model` judge are computed. `fused` joins neighbouring operations, and serves several LoRA
    /// versions in one step. `plain` calls libtorch layer by layer: it is slower, and is there to fall back on.
    runner: Runner = Runner::Fused,
    /// Whether a GPU in bf16 uses [Forage's kernels and CUDA graphs](gpu.md), which each role checks when it starts. If
    /// the check fails, `auto` warns and uses libtorch, and `on` stops with an error. `off` always uses libtorch.
    gpu_kernels: GpuKernels = GpuKernels::Auto,
    /// 0 uses every core.
    threads: usize = 0,
});

choice!(Dtype { F32, Bf16 });

choice!(Runner { Fused, Plain });

choice!(GpuKernels { Auto, On, Off });

table!(Lora {
    /// The inner size of its two matrices.
    rank: usize = 16,
    /// Its output is scaled by alpha / rank.
    alpha: f64 = 32.0,
});

table!(Data {
    /// A job that makes no update can do without it.
    train: Option<PathBuf> = None,
    /// Without it, nothing is evaluated.
    eval: Option<PathBuf> = None,
});

table!(PromptFiles {
    /// The policy's prompt. It gets `question`, `history`, `max_searches` and the prefetched `passages`.
    search: Option<PathBuf> = None,
    /// The same, where the policy may not search.
    direct: Option<PathBuf> = None,
    /// What follows an invalid action.
    reminder: Option<PathBuf> = None,
    /// What follows the last search.
    last_turn: Option<PathBuf> = None,
    /// It gets `question`, `narrative`, `response`, `aspect`, and `json` for the `openai` back end.
    judge: Option<PathBuf> = None,
    /// Asks for a question that stands without its conversation. It gets `question` and `history`.
    rewrite: Option<PathBuf> = None,
});

table!(Rollout {
    /// Trajectories per question.
    group_size: usize = 5,
    /// Applied alike by the sampler and the learner.
    temperature: f64 = 1.0,
    /// Likewise.
    top_p: f64 = 1.0,
    /// The environment writes the tags. The policy chooses to search or answer, and writes the content.
    guided: bool = false,
    /// After the last, the policy must answer. An invalid action uses one up.
    max_searches: usize = 4,
    /// Guided only. The policy must search this often before it may answer.
    min_searches: usize = 0,
    /// A search before the episode, whose passages go into the prompt: `none`, with the `question`, or with the
    /// policy's `rewrite` of it.
    prefetch: Prefetch = Prefetch::None,
    /// Answers with the prefetched passages themselves, to show what a reward gives for no reasoning at all.
    paste: bool = false,
    /// The oldest history is cut to fit. A row that cannot fit with none is set aside. Prefetched passages come on top.
    prompt_tokens: usize = 2048,
    /// The limit on a turn, or on a guided answer.
    turn_tokens: usize = 500,
    /// The limit on one search's passages. The longest are shortened to fit.
    observation_tokens: usize = 500,
    /// The limit on a guided thought. 0 leaves thoughts out.
    thought_tokens: usize = 0,
    /// The limit on a guided query.
    query_tokens: usize = 32,
});

choice!(Prefetch { None, Question, Rewrite });

table!(Retrieval {
    /// A file of passages, which is indexed in memory.
    corpus: Option<PathBuf> = None,
    /// A folder that `forage index` made.
    index: Option<PathBuf> = None,
    /// A Search-R1 retrieval server.
    url: Option<String> = None,
    /// `bm25` or `dense`.
    method: SearchMethod = SearchMethod::Bm25,
    /// Passages per search.
    top_k: usize = 3,
    /// For `dense`.
    encoder: String = "intfloat/e5-small-v2".into(),
    /// `e5`, `contriever` or `plain`. Unset, the encoder's name decides. The next three override it.
    preset: Option<Preset> = None,
    /// Put before each query that is embedded.
    query_prefix: Option<String> = None,
    /// Put before each passage.
    passage_prefix: Option<String> = None,
    /// Where an embedded text is cut.
    max_tokens: Option<usize> = None,
    /// How many profile entries stay indexed in memory.
    cached_passages: usize = 500_000,
    /// The encoder's.
    device: String = "cpu".into(),
});

choice!(SearchMethod { Bm25, Dense });

choice!(Preset { E5, Contriever, Plain });

table!(Judge {
    /// `model`, `openai`, or the stand-in `similarity`.
    backend: JudgeBackend = JudgeBackend::Similarity,
    /// The language model, the server's name for it, or the encoder.
    model: String = "sentence-transformers/all-MiniLM-L6-v2".into(),
    /// The `openai` back end's server.
    url: Option<String> = None,
    /// How many requests each judge sends that server at once.
    concurrency: usize = 128,
    /// `likeliest` is 0, 1 or 2. `expectation` is anything between.
    verdict: Verdict = Verdict::Likeliest,
    /// As `model.device`.
    device: String = "cpu".into(),
    /// `f32` or `bf16`.
    dtype: Dtype = Dtype::F32,
    /// The `model` back end's KV pool.
    kv_cache_mb: usize = 1024,
    /// The most tokens in one step of the `model` back end's engine. Unset, it is `actor.batch_tokens`. vLLM:
    /// `max_num_batched_tokens`.
    batch_tokens: Option<usize> = None,
    /// The cosine that earns a verdict of 0.
    similarity_floor: f64 = 0.2,
    /// The cosine that earns a verdict of 2.
    similarity_ceiling: f64 = 0.8,
});

choice!(JudgeBackend { Model, Openai, Similarity });

choice!(Verdict { Likeliest, Expectation });

table!(WarmStart {
    /// Its result is the reference policy, and step 0 of every curve.
    steps: u32 = 0,
    /// Demonstrations per step.
    batch_size: usize = 8,
    /// It falls linearly.
    learning_rate: f64 = 1e-3,
});

table!(Train {
    /// `grpo`, [`ppo`](methods.md#ppo), or `sft`, which imitates the reference answers.
    algorithm: Algorithm = Algorithm::Grpo,
    /// `lora`, or [`full`](scale.md) to train every weight.
    tuning: Tuning = Tuning::Lora,
    /// After the warm start's.
    steps: u32 = 200,
    /// Questions per step.
    groups_per_step: usize = 512,
    /// How many versions old a group's weights may be. Above 0, actors generate while the learner trains.
    max_lag: u32 = 0,
    /// `paper`, `contrast` or `none`: see [the advantage](methods.md#grpo).
    baseline: Baseline = Baseline::None,
    /// λ of `contrast`.
    contrast_weight: f64 = 1.0,
    /// Who writes the answer without retrieval: `reference` or `policy`.
    non_personalized: Answerer = Answerer::Reference,
    /// The policy's.
    learning_rate: f64 = 1e-6,
    /// The share of the steps over which the learning rate rises from 0.
    warmup_ratio: f64 = 0.0,
    /// For the critic too.
    weight_decay: f64 = 0.01,
    /// A longer gradient is scaled down to it.
    max_grad_norm: f64 = 1.0,
    /// How far from 1 the probability ratio gains from moving.
    clip: f64 = 0.2,
    /// The cap on that ratio where the advantage is negative.
    dual_clip: f64 = 3.0,
    /// Truncated importance sampling: which tokens' losses are weighted by the ratio of the learner's probability to the
    /// sampler's. `stale` weights those sampled from older weights, and `all` weights every token. `auto` is `all` in
    /// bf16, where the two round differently, and `stale` in f32.
    importance_weights: ImportanceWeights = ImportanceWeights::Auto,
    /// The largest importance weight that a token can have.
    importance_cap: f64 = 2.0,
    /// The weight of the KL to the reference: in GRPO's loss, or in PPO's reward. 0 skips the reference pass.
    kl: f64 = 0.001,
    /// The weight of the entropy bonus.
    entropy: f64 = 0.0,
    /// Passes over a step's trajectories.
    epochs: usize = 1,
    /// Optimizer updates per pass.
    mini_batches: usize = 1,
});

choice!(Algorithm { Grpo, Ppo, Sft });

choice!(ImportanceWeights { Auto, All, Stale });

choice!(Tuning { Lora, Full });

choice!(Answerer { Reference, Policy });

table!(Ppo {
    /// The discount per policy token.
    gamma: f64 = 1.0,
    /// GAE's λ.
    lambda: f64 = 1.0,
    /// Scales a batch's advantages to mean 0 and variance 1.
    whiten: bool = true,
    /// How far a value gains from moving in one step.
    value_clip: f64 = 0.5,
    /// As `train.learning_rate`.
    critic_learning_rate: f64 = 1e-5,
    /// As `train.warmup_ratio`.
    critic_warmup_ratio: f64 = 0.0,
});

table!(Eval {
    /// Unset takes every row, and 0 turns evaluation off. The rows chosen do not depend on the seed.
    limit: Option<usize> = None,
    /// Evaluation always runs at step 0 and at the end. This adds every nth step.
    every: u32 = 0,
    /// 0 is greedy.
    temperature: f64 = 0.0,
    /// Unset, as in training.
    max_searches: Option<usize> = None,
    /// Also asks each question with someone else's profile, as a control.
    swap_profiles: bool = false,
    /// A table with the keys of `judge`, which grades held-out answers in its place.
    judge: Option<Judge> = None,
    /// The encoder for BERTScore, which is left out without one.
    bertscore_model: Option<String> = None,
    /// Unset, the layer that BERTScore's authors tuned, or else the last.
    bertscore_layer: Option<usize> = None,
});

table!(Actor {
    /// The KV pool.
    kv_cache_mb: usize = 1024,
    /// The most tokens in one engine step.
    batch_tokens: usize = 512,
    /// Groups in flight.
    concurrent_tasks: usize = 48,
    /// The limit on a call to the retriever or the judge. Each is tried three times.
    call_seconds: u64 = 600,
    /// A group that takes longer is leased again. After three tries its example is set aside.
    lease_seconds: u64 = 3600,
});

table!(Learner {
    /// A group that does not fit is split, and its prompt is computed again.
    micro_batch_tokens: usize = 2048,
    /// Layers whose activations do not fit are recomputed in backward.
    activations_mb: usize = 1024,
    /// Positions per chunk of the LM head.
    head_chunk_tokens: usize = 128,
    /// Under full fine-tuning, keeps only one of the policy, the critic and the reference on the device at a time.
    offload: bool = false,
    /// Updates since the last checkpoint are replayed on resume. An evaluated step always gets one.
    checkpoint_every: u32 = 1,
    /// The newest ones. The best is kept too.
    checkpoints_kept: usize = 3,
});
