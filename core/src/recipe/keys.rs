//! Declares every key of a recipe, with its type and its default.
//!
//! The keys' doc comments become docs/recipe-keys.md, so their links are relative to docs/. After changing one, run
//! `forage keys > docs/recipe-keys.md`.

use std::path::PathBuf;

use super::macros::{choice, table};
use crate::f1::F1;
use crate::reward::Reward;
use crate::tags::Tags;

table!(
    /// The configuration of a job.
    Recipe {
        /// The random seed for the order of the data, for sampling and for new weights. Each random draw depends only
        /// on this seed and on what the draw is for, such as the epoch, example and sample, and not on which worker
        /// makes it. TRL: `seed`.
        seed: u64 = 1,
        /// Makes a run repeat bit for bit, by generating one episode at a time, which is slower. It needs every device
        /// to be `cpu` and `train.max_lag = 0`, and both runs must use the same number of threads.
        /// TRL: `full_determinism`.
        deterministic: bool = false,
        /// The policy, which is the language model that is trained.
        model: Model = Model::default(),
        /// The LoRA adapter that is trained when `train.tuning = "lora"`. It covers every linear layer of the
        /// transformer blocks, like PEFT's `target_modules = "all-linear"`.
        lora: Lora = Lora::default(),
        /// The data sets. Forage detects which of the [supported formats](data.md) a file has.
        data: Data = Data::default(),
        /// Jinja template files that replace the built-in prompts in `core/prompts/`. Every template can use `tags`
        /// (the tag names), `guided` (the value of `rollout.guided`), `thinks` (whether the policy writes its
        /// reasoning), `brief` (true when `rollout.guided` is on and `rollout.max_searches` is above 0; such recipes
        /// allow few tokens for an answer, so the built-in `direct` template then asks for a brief one) and `personal`
        /// (whether searches run over user profiles).
        prompts: PromptFiles = PromptFiles::default(),
        /// The names of the tags that mark the parts of an episode. Give them without angle brackets.
        tags: Tags = Tags::default(),
        /// How [episodes](methods.md) are generated. An episode, or trajectory, is one attempt at a question: the
        /// policy reasons, searches, reads the results, and finally answers.
        rollout: Rollout = Rollout::default(),
        /// [The search tool](retrieval.md). Set at most one of `retrieval.corpus`, `retrieval.index` and
        /// `retrieval.url`. With none of them, each question's searches run over the user profile in its own row of the
        /// data.
        retrieval: Retrieval = Retrieval::default(),
        /// [The judge](rewards.md#the-judge) is the reward model behind the `rubric` reward. It gives an answer a
        /// verdict on each aspect of the question's rubric: 0 for not covered, 1 for partly covered, and 2 for well
        /// covered.
        judge: Judge = Judge::default(),
        /// The [reward functions](rewards.md), as a list of tables that each have a `kind` and a `weight` (1 unless
        /// set). A trajectory's reward is their weighted sum. TRL: `reward_funcs` and `reward_weights`.
        rewards: Vec<Reward> = Vec::new(),
        /// How an answer is compared with the reference answers, both in rewards and in evaluation metrics.
        f1: F1 = F1::default(),
        /// Supervised fine-tuning before RL, on [demonstrations](methods.md#help-for-small-models) that Forage
        /// generates. It teaches a small model the format of an episode, and uses no reference answers.
        warm_start: WarmStart = WarmStart::default(),
        /// The training algorithm and its optimizer, which is AdamW. A step generates one batch of episodes and trains
        /// on it.
        train: Train = Train::default(),
        /// The critic and the advantage estimates, which are used only when `train.algorithm = "ppo"`.
        ppo: Ppo = Ppo::default(),
        /// [Evaluation](evaluation.md) on the held-out file `data.eval`, which verl calls validation.
        eval: Eval = Eval::default(),
        /// The workers that generate episodes. These keys affect speed, memory and time limits, not the training
        /// objective.
        actor: Actor = Actor::default(),
        /// The worker that updates the weights. These keys affect speed, memory and checkpoints, not the training
        /// objective.
        learner: Learner = Learner::default(),
    }
);

table!(
    /// The `[model]` table: the policy, and how it is computed.
    Model {
        /// The pretrained [model](models.md) to start from: a Hugging Face Hub id, or a local folder.
        /// verl: `model.path`.
        name: String = String::new(),
        /// The branch, tag or commit of `model.name` on the Hugging Face Hub. vLLM: `revision`.
        revision: String = "main".into(),
        /// A folder with a PEFT LoRA adapter to start from, such as an earlier run's `export/`. Its rank and alpha
        /// replace `lora.rank` and `lora.alpha`. verl: `model.lora_adapter_path`.
        adapter: Option<PathBuf> = None,
        /// The device on which the policy generates and trains: `cpu`, `cuda` or `cuda:N`. Naming a GPU that is not
        /// there is an error.
        device: String = "cpu".into(),
        /// The precision in which the policy is computed: `f32` or `bf16`. The master copy of the trained weights and
        /// the optimizer's state are always f32. vLLM: `dtype`.
        dtype: Dtype = Dtype::F32,
        /// Uses Forage's own SIMD kernels for models that run in f32 on a CPU with AVX2. When false, libtorch
        /// (PyTorch's C++ library) computes everything.
        cpu_kernel: bool = true,
        /// How the forward pass of the policy, and of a `model` judge, is computed. `fused` fuses operations, and can
        /// batch sequences from different LoRA versions in one forward pass. `plain` calls libtorch layer by layer: it
        /// is slower, and is there to fall back on.
        runner: Runner = Runner::Fused,
        /// Whether a GPU in bf16 uses [Forage's kernels and CUDA graphs](gpu.md), which each worker checks when it
        /// starts. If the check fails, `auto` warns and uses libtorch, and `on` stops with an error. `off` always uses
        /// libtorch.
        gpu_kernels: GpuKernels = GpuKernels::Auto,
        /// The number of CPU threads that a model computes with. 0 uses every core. PyTorch: `torch.set_num_threads`.
        threads: usize = 0,
    }
);

choice!(
    /// The floating-point type that a model is computed in.
    Dtype { F32, Bf16 }
);

choice!(
    /// The implementation of the forward pass that generation uses.
    Runner { Fused, Plain }
);

choice!(
    /// Whether a GPU uses Forage's own kernels.
    GpuKernels { Auto, On, Off }
);

table!(
    /// The `[lora]` table: the shape of the adapter.
    Lora {
        /// The rank of the LoRA adapter's matrices. PEFT: `r`. verl: `model.lora_rank`.
        rank: usize = 16,
        /// LoRA's scaling factor: the adapter's output is multiplied by `lora.alpha` / `lora.rank`. PEFT: `lora_alpha`.
        /// verl: `model.lora_alpha`.
        alpha: f64 = 32.0,
    }
);

table!(
    /// The `[data]` table: the files of questions.
    Data {
        /// The file of training questions. It is required, unless the job only evaluates. verl: `data.train_files`.
        train: Option<PathBuf> = None,
        /// The file of held-out questions for evaluation. If it is unset, nothing is evaluated. verl: `data.val_files`.
        eval: Option<PathBuf> = None,
    }
);

table!(
    /// The `[prompts]` table: the files that replace built-in templates.
    PromptFiles {
        /// The template of the policy's prompt when searching is allowed, which is when `rollout.max_searches` is above
        /// 0. In evaluation, `eval.max_searches` decides if it is set. It can use `question`, `history` (the
        /// conversation so far), `max_searches` and `passages` (the results of `rollout.prefetch`).
        search: Option<PathBuf> = None,
        /// The template of the policy's prompt when searching is not allowed. It replaces `prompts.search` when the
        /// limit on searches is 0, and it is the prompt of the extra answer that `train.baseline` compares with. It can
        /// use `question`, `history` (the conversation so far), `max_searches` and `passages` (the results of
        /// `rollout.prefetch`).
        direct: Option<PathBuf> = None,
        /// The template of the message that the policy gets after a turn with no valid search or answer.
        reminder: Option<PathBuf> = None,
        /// The template of the message that tells the policy that no searches are left. Guided rollouts do not use it.
        last_turn: Option<PathBuf> = None,
        /// The template of the judge's prompt for grading one aspect of one answer. It can use `question`, `narrative`
        /// (the asker's account of what they need), `response`, `aspect`, and `json` (true when the `openai` back end
        /// wants a reply in JSON).
        judge: Option<PathBuf> = None,
        /// The template that asks a model to rewrite a conversation's last question as a standalone question. It can
        /// use `question` and `history` (the conversation so far).
        rewrite: Option<PathBuf> = None,
    }
);

table!(
    /// The `[rollout]` table: how episodes are sampled, and their token limits.
    Rollout {
        /// The number of trajectories sampled for each training question. They form one GRPO group. verl: `rollout.n`.
        /// TRL: `num_generations`.
        group_size: usize = 5,
        /// The sampling temperature in training. The learner computes log-probabilities at the same temperature.
        /// verl: `rollout.temperature`. TRL: `temperature`.
        temperature: f64 = 1.0,
        /// Nucleus sampling: each token is drawn from the likeliest tokens whose probabilities add up to this share. 1
        /// turns it off. The learner normalises probabilities over the same tokens. verl: `rollout.top_p`.
        /// TRL: `top_p`.
        top_p: f64 = 1.0,
        /// Constrained decoding for small models: Forage writes the tags itself. The policy only chooses between
        /// searching and answering, and writes the text inside the tags.
        guided: bool = false,
        /// The most searches in an episode, after which the policy must answer. A turn with no valid action also uses
        /// one up. 0 allows no searches. Search-R1: `max_turns`. TRL: `max_tool_calling_iterations`.
        max_searches: usize = 4,
        /// The number of searches that the policy must make before it may answer. It needs `rollout.guided`.
        min_searches: usize = 0,
        /// Classic RAG: one search is made before the episode, and its passages go into the prompt. `question` searches
        /// with the question, `rewrite` with the policy's standalone rewrite of the question, and `none` makes no such
        /// search.
        prefetch: Prefetch = Prefetch::None,
        /// Skips generation, and gives the passages from `rollout.prefetch` as the answer. This baseline shows how much
        /// reward copying alone earns. It is for evaluation only.
        paste: bool = false,
        /// The most tokens in the prompt, not counting prefetched passages. The oldest messages of a conversation are
        /// dropped until it fits. A question that does not fit by itself is skipped and reported.
        /// verl: `data.max_prompt_length`. Search-R1: `data.max_start_length`.
        prompt_tokens: usize = 2048,
        /// The most tokens that the policy generates in one turn, not in the whole episode. With `rollout.guided`, it
        /// is the limit for the text inside the answer's tags, and `rollout.thought_tokens` and `rollout.query_tokens`
        /// limit the reasoning and the query. Search-R1: `data.max_response_length`.
        turn_tokens: usize = 500,
        /// The most tokens in the results of one search. The longest passages are truncated to fit.
        /// Search-R1: `data.max_obs_length`.
        observation_tokens: usize = 500,
        /// With `rollout.guided`, the most tokens of reasoning before each search or answer. 0 leaves the reasoning
        /// out.
        thought_tokens: usize = 0,
        /// With `rollout.guided`, the most tokens in a search query.
        query_tokens: usize = 32,
    }
);

choice!(
    /// The query of the search that is made before an episode, if there is one.
    Prefetch { None, Question, Rewrite }
);

table!(
    /// The `[retrieval]` table: what is searched, and how.
    Retrieval {
        /// A file of passages to search. It is indexed in memory each time the job starts.
        corpus: Option<PathBuf> = None,
        /// A folder with an index to search, as built by `forage index`. Use it for a corpus that is too large for
        /// memory.
        index: Option<PathBuf> = None,
        /// The URL of a running Search-R1 retrieval server to send searches to. Search-R1: `retriever.url`.
        url: Option<String> = None,
        /// How passages are ranked: `bm25` by shared words, or `dense` by the embeddings of `retrieval.encoder`.
        method: SearchMethod = SearchMethod::Bm25,
        /// The number of passages that a search returns. Search-R1: `retriever.topk`.
        top_k: usize = 3,
        /// The embedding model for `dense` search: a Hugging Face Hub id, or a local folder.
        encoder: String = "intfloat/e5-small-v2".into(),
        /// The conventions that the embedding model was trained with, which are its prefixes, length limit and
        /// similarity measure: `e5`, `contriever` or `plain`. If it is unset, the name in `retrieval.encoder` decides.
        preset: Option<Preset> = None,
        /// The text put before each query when it is embedded. If it is unset, `retrieval.preset` decides: `e5` uses
        /// "query: ", and the others use none.
        query_prefix: Option<String> = None,
        /// The text put before each passage when it is embedded. If it is unset, `retrieval.preset` decides: `e5` uses
        /// "passage: ", and the others use none.
        passage_prefix: Option<String> = None,
        /// The number of tokens to which a query or passage is truncated when it is embedded. If it is unset,
        /// `retrieval.preset` decides: 512 for `contriever`, and 256 for the others.
        max_tokens: Option<usize> = None,
        /// The size of the retriever's cache of indexed user profiles, counted in passages. When it is full, the least
        /// recently used profiles are dropped.
        cached_passages: usize = 500_000,
        /// The device on which the embedding model runs: `cpu`, `cuda` or `cuda:N`.
        device: String = "cpu".into(),
    }
);

choice!(
    /// How the retriever ranks passages.
    SearchMethod { Bm25, Dense }
);

choice!(
    /// A family of embedding models that share their input conventions.
    Preset { E5, Contriever, Plain }
);

table!(
    /// The `[judge]` or `[eval.judge]` table: what grades answers against a rubric.
    Judge {
        /// What grades the answers. `model` is a language model that Forage runs. `openai` is an OpenAI-compatible
        /// server, such as vLLM. `similarity` compares embeddings, and is a cheap stand-in for small machines.
        backend: JudgeBackend = JudgeBackend::Similarity,
        /// The judge's model. For the `model` back end it is a language model, and for `similarity` an embedding model,
        /// each as a Hugging Face Hub id or a local folder. For `openai` it is the name under which the server offers
        /// the model.
        model: String = "sentence-transformers/all-MiniLM-L6-v2".into(),
        /// The base URL of the `openai` back end's server, such as `http://vllm:8000/v1`.
        url: Option<String> = None,
        /// The most requests that each judge worker has in flight to the `openai` back end's server.
        concurrency: usize = 128,
        /// Whether verdicts are whole numbers. `likeliest` gives 0, 1 or 2. `expectation` gives any value from 0 to 2:
        /// the probability-weighted mean for the `model` back end, and the unrounded value for `similarity`. The
        /// `openai` back end needs `likeliest`.
        verdict: Verdict = Verdict::Likeliest,
        /// The device on which the judge's model runs: `cpu`, `cuda` or `cuda:N`.
        device: String = "cpu".into(),
        /// The precision in which the judge's model is computed: `f32` or `bf16`. vLLM: `dtype`.
        dtype: Dtype = Dtype::F32,
        /// The size of the KV cache of the `model` back end, in MiB. vLLM: `kv_cache_memory_bytes`.
        kv_cache_mb: usize = 1024,
        /// The most tokens in one forward pass of the `model` back end's engine. If it is unset, `actor.batch_tokens`
        /// applies. vLLM: `max_num_batched_tokens`.
        batch_tokens: Option<usize> = None,
        /// For the `similarity` back end, an answer gets a verdict of 0 if its cosine similarity to the aspect is at
        /// most this floor. If the question's own similarity to the aspect is higher, that becomes the floor, so that
        /// repeating the question earns nothing.
        similarity_floor: f64 = 0.2,
        /// For the `similarity` back end, an answer gets a verdict of 2 if its cosine similarity to the aspect is at
        /// least this ceiling. The verdict rises linearly from the floor to the ceiling, which is kept at least 0.1
        /// above the floor.
        similarity_ceiling: f64 = 0.8,
    }
);

choice!(
    /// What a judge grades with.
    JudgeBackend { Model, Openai, Similarity }
);

choice!(
    /// Whether a judge's verdict is 0, 1 or 2, or any value in between.
    Verdict { Likeliest, Expectation }
);

table!(
    /// The `[warm_start]` table: supervised steps before RL.
    WarmStart {
        /// The number of supervised steps before RL. 0 skips the warm start. The resulting model is the reference
        /// policy of the KL penalty, and is reported as step 0.
        steps: u32 = 0,
        /// The number of demonstrations in each warm-start step.
        batch_size: usize = 8,
        /// The learning rate of the first warm-start step. It decays linearly towards 0 over the warm start.
        learning_rate: f64 = 1e-3,
    }
);

table!(
    /// The `[train]` table: the algorithm, its loss and its optimizer.
    Train {
        /// The training algorithm: `grpo`, [`ppo`](methods.md#ppo) with a critic, or `sft`, which is supervised
        /// fine-tuning on the reference answers. verl: `algorithm.adv_estimator`, where PPO is `gae`.
        algorithm: Algorithm = Algorithm::Grpo,
        /// Which weights are trained: `lora` trains a LoRA adapter, and [`full`](scale.md) trains every weight.
        tuning: Tuning = Tuning::Lora,
        /// The number of training steps, not counting the warm start. Each step trains on one new batch of episodes.
        /// verl: `trainer.total_training_steps`.
        steps: u32 = 200,
        /// The batch size, in questions for each step. Each question gives a group of `rollout.group_size`
        /// trajectories. verl: `data.train_batch_size`.
        groups_per_step: usize = 512,
        /// The most steps by which the weights that generated a trajectory may lag behind the weights being trained. 0
        /// is synchronous, on-policy training. Above 0, actors generate later batches while the learner trains. The
        /// nearest setting in verl is `async_training.staleness_threshold`.
        max_lag: u32 = 0,
        /// How [GRPO's advantage](methods.md#grpo) uses r₀, the reward of an extra answer that is written without
        /// searching. `none` does not use r₀: it is plain GRPO, (r − mean) / std, which still subtracts the group's
        /// mean. `paper` is the PR2 paper's (r − r₀ − mean) / std. `contrast` adds λ(r − r₀) to the reward of each
        /// trajectory that searched, which is a bonus if r is above r₀ and a penalty if it is below, and then applies
        /// plain GRPO.
        baseline: Baseline = Baseline::None,
        /// With `train.baseline = "contrast"`, the weight λ of the term λ(r − r₀) that is added to the reward of a
        /// trajectory that searched. The term is negative if r is below r₀. Here r is its reward, and r₀ is the reward
        /// of an answer written without searching.
        contrast_weight: f64 = 1.0,
        /// The `paper` and `contrast` baselines need an extra answer that is written without searching. This key
        /// chooses the model that writes it: the frozen `reference` policy, whose answers are cached, or the current
        /// `policy`.
        non_personalized: Answerer = Answerer::Reference,
        /// The policy's learning rate, which is constant after the warm-up. verl: `actor.optim.lr`.
        /// TRL: `learning_rate`.
        learning_rate: f64 = 1e-6,
        /// The share of `train.steps`, from 0 to 1, over which the policy's learning rate rises linearly from 0.
        /// verl: `actor.optim.lr_warmup_steps_ratio`.
        warmup_ratio: f64 = 0.0,
        /// AdamW's weight decay, for both the policy and the critic. verl: `actor.optim.weight_decay`.
        /// TRL: `weight_decay`.
        weight_decay: f64 = 0.01,
        /// Gradient clipping: a gradient with a larger L2 norm is scaled down to this norm. It applies to the policy
        /// and the critic separately. verl: `actor.grad_clip`. TRL: `max_grad_norm`.
        max_grad_norm: f64 = 1.0,
        /// The ε of the clipped objective in GRPO and PPO: the ratio of a token's new probability to its old one is
        /// clipped to [1 − ε, 1 + ε]. verl: `actor.clip_ratio`. TRL: `epsilon`.
        clip: f64 = 0.2,
        /// Dual-clip PPO's upper limit on the probability ratio of a token whose advantage is negative.
        /// verl: `actor.clip_ratio_c`.
        dual_clip: f64 = 3.0,
        /// Truncated importance sampling: which tokens' losses are weighted by the ratio of the learner's probability
        /// to the sampler's. `stale` weights the tokens sampled from older weights, and `all` weights every token.
        /// `auto` is `all` in bf16, where sampler and learner round differently, and `stale` in f32.
        /// verl: `algorithm.rollout_correction.rollout_is`. TRL: `vllm_importance_sampling_correction`.
        importance_weights: ImportanceWeights = ImportanceWeights::Auto,
        /// The largest importance weight that `train.importance_weights` can give a token. Larger weights are truncated
        /// to it. verl: `algorithm.rollout_correction.rollout_is_threshold`.
        importance_cap: f64 = 2.0,
        /// The coefficient of the KL penalty towards the reference policy. GRPO adds the penalty to the loss, and PPO
        /// subtracts it from each token's reward. 0 also skips the reference policy's forward pass.
        /// verl: `actor.kl_loss_coef` for GRPO, and `algorithm.kl_ctrl.kl_coef` for PPO. TRL: `beta`.
        kl: f64 = 0.001,
        /// The coefficient of the entropy bonus, which is subtracted from the loss. verl: `actor.entropy_coeff`.
        entropy: f64 = 0.0,
        /// The number of passes over each step's batch of trajectories. It does not count passes over the data set.
        /// verl: `actor.ppo_epochs`. TRL: `num_iterations`.
        epochs: usize = 1,
        /// The number of mini-batches that a step's batch is split into. Each gets one optimizer update in each pass.
        /// verl sets their size instead. To port a verl config, divide verl's `data.train_batch_size` by verl's
        /// `actor.ppo_mini_batch_size`.
        mini_batches: usize = 1,
    }
);

choice!(
    /// The training algorithm after the warm start.
    Algorithm { Grpo, Ppo, Sft }
);

choice!(
    /// How GRPO's advantage uses r₀, the reward of the answer written without retrieval.
    ///
    /// Below, r is a trajectory's reward, and μ and σ are the mean and standard deviation of its group's rewards.
    Baseline {
        /// The PR2 paper's advantage: (r − r₀ − μ) / σ.
        Paper,
        /// Plain GRPO, after λ·(r − r₀) is added to the reward of each trajectory that searched.
        Contrast,
        /// Plain GRPO: (r − μ) / σ.
        None,
    }
);

choice!(
    /// Which tokens get an importance weight in the loss.
    ImportanceWeights { Auto, All, Stale }
);

choice!(
    /// Whether a LoRA adapter is trained, or every weight.
    Tuning { Lora, Full }
);

choice!(
    /// The model that writes the answer without retrieval.
    Answerer { Reference, Policy }
);

table!(
    /// The `[ppo]` table: the critic, and generalised advantage estimation (GAE).
    Ppo {
        /// The discount factor γ, applied once for each token that the policy generated. Search results do not count.
        /// verl: `algorithm.gamma`.
        gamma: f64 = 1.0,
        /// The λ of generalised advantage estimation (GAE). 1 uses the whole return, and lower values rely more on the
        /// critic. verl: `algorithm.lam`.
        lambda: f64 = 1.0,
        /// Normalises the advantages to mean 0 and variance 1 over all trained tokens of a step's batch.
        whiten: bool = true,
        /// The clipping range of the value loss: the critic's new value is clipped to within this distance of its value
        /// before the step. verl: `critic.cliprange_value`.
        value_clip: f64 = 0.5,
        /// The critic's learning rate, which is constant after the warm-up. verl: `critic.optim.lr`.
        critic_learning_rate: f64 = 1e-5,
        /// The share of `train.steps`, from 0 to 1, over which the critic's learning rate rises linearly from 0.
        /// verl: `critic.optim.lr_warmup_steps_ratio`.
        critic_warmup_ratio: f64 = 0.0,
    }
);

table!(
    /// The `[eval]` table: when and how the policy is evaluated.
    Eval {
        /// The most questions of `data.eval` to evaluate on. If it is unset, all are used, and 0 turns evaluation off.
        /// The same questions are chosen whatever the `seed`. verl: `data.val_max_samples`.
        limit: Option<usize> = None,
        /// The number of steps between evaluations. Evaluation always runs before the first step and after the last,
        /// and 0 means only then. verl: `trainer.test_freq`. TRL: `eval_steps`.
        every: u32 = 0,
        /// The sampling temperature in evaluation. 0 is greedy decoding. verl: `rollout.val_kwargs.temperature`.
        temperature: f64 = 0.0,
        /// The most searches in an evaluation episode. If it is unset, `rollout.max_searches` applies.
        max_searches: Option<usize> = None,
        /// Evaluates each question a second time with another user's profile. This control shows how much of the score
        /// comes from personalization.
        swap_profiles: bool = false,
        /// A separate judge for evaluation, so that the policy is not graded by the judge that it was trained against.
        /// It is a table with the same keys as `judge`. If it is unset, `judge` grades evaluations too.
        judge: Option<Judge> = None,
        /// The encoder that computes the BERTScore metric: a Hugging Face Hub id, or a local folder. If it is unset,
        /// BERTScore is not reported.
        bertscore_model: Option<String> = None,
        /// The layer of `eval.bertscore_model` whose embeddings BERTScore compares. If it is unset, Forage uses the
        /// layer that BERTScore's authors chose for that model, or the last layer for a model that it does not know.
        bertscore_layer: Option<usize> = None,
    }
);

table!(
    /// The `[actor]` table: the resources and time limits of generation.
    Actor {
        /// The size of each actor's KV cache, in MiB. It must hold at least the longest possible episode.
        /// vLLM: `kv_cache_memory_bytes`, which takes the place of `gpu_memory_utilization`.
        kv_cache_mb: usize = 1024,
        /// The most tokens in one forward pass of the generation engine, counting both prefill and decoding.
        /// vLLM: `max_num_batched_tokens`.
        batch_tokens: usize = 512,
        /// The most questions that one actor works on at once. In training, each is `rollout.group_size` sequences. The
        /// nearest setting in vLLM is `max_num_seqs`, which counts sequences.
        concurrent_tasks: usize = 48,
        /// The timeout, in seconds, of one call to the retriever, the judge or a remote reward. A call is tried up to
        /// three times.
        call_seconds: u64 = 600,
        /// The time, in seconds, that an actor has to finish one question's episodes. After that, the question is
        /// handed out again. A question that fails three times is skipped and reported.
        lease_seconds: u64 = 3600,
    }
);

table!(
    /// The `[learner]` table: the memory that updates use, and checkpoints.
    Learner {
        /// The most tokens in one forward and backward pass. Gradients are accumulated over these micro-batches. A
        /// group's trajectories share their prompt within a micro-batch, so a group that has to be split costs more.
        /// verl: `actor.ppo_max_token_len_per_gpu`.
        micro_batch_tokens: usize = 2048,
        /// The memory, in MiB, for the activations that are kept for the backward pass. Layers that do not fit use
        /// gradient checkpointing, so 0 checkpoints every layer. The nearest setting is verl's
        /// `model.enable_gradient_checkpointing`, which corresponds to 0 when it is on.
        activations_mb: usize = 1024,
        /// The number of token positions whose logits are computed at once. Lower values need less memory, since each
        /// position has a logit for the whole vocabulary.
        head_chunk_tokens: usize = 128,
        /// Keeps only one of the policy, the critic and the reference policy on the GPU at a time, and the others in
        /// CPU memory. It needs `train.tuning = "full"`. verl: `actor.fsdp_config.param_offload` and
        /// `optimizer_offload`.
        offload: bool = false,
        /// The number of steps between checkpoints, counting warm-start steps too. Evaluated steps and the last step
        /// always get one. A resumed job repeats the updates since its last checkpoint. verl: `trainer.save_freq`.
        /// TRL: `save_steps`.
        checkpoint_every: u32 = 1,
        /// The number of most recent checkpoints to keep. The checkpoint with the best evaluation reward is kept as
        /// well. A job with no evaluation uses the training reward instead. verl: `trainer.max_actor_ckpt_to_keep`.
        /// TRL: `save_total_limit`.
        checkpoints_kept: usize = 3,
    }
);
