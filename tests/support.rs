//! Models, fixtures and comparisons that the tests share.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, OnceLock};

use forage_core::codec::Token;
use forage_core::episode::Protocol;
use forage_core::example::Passage;
use forage_core::job::JobSpec;
use forage_core::prompts::Prompts;
use forage_core::recipe::{Lora, Recipe, SearchMethod};
use forage_core::seed::Seed;
use forage_model::attention::Segment;
use forage_model::decoder::{Adapter, Decoder};
use forage_model::encoder::{Encoder, EncoderSettings};
use forage_model::engine::{Engine, EngineSettings};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::tensors::{self, NamedTensors};
use forage_model::text::ChatTokenizer;
use rand::Rng;
use serde_json::{Value, json};
use tch::{Kind, Tensor};

pub const SMOL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const E5: &str = "intfloat/e5-small-v2";
pub const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

pub fn fixture_json(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(in_project("tests/fixtures").join(name)).unwrap()).unwrap()
}

/// The tensors whose names start with `prefix`, without it.
pub fn fixture_tensors(name: &str, prefix: &str) -> NamedTensors {
    let all = tensors::from_bytes(&std::fs::read(in_project("tests/fixtures").join(name)).unwrap()).unwrap();
    all.into_iter().filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?.to_owned(), tensor))).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path() {
            folder if folder.is_dir() => copy_folder(&folder, &to.join(entry.file_name())),
            file => drop(std::fs::copy(file, to.join(entry.file_name())).unwrap()),
        }
    }
}

pub fn signal(process: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", process.id())]).status().unwrap().success());
}

/// Usable from both plain and async tests.
pub fn from_hub(name: &'static str) -> ModelFolder {
    static ONE_DOWNLOAD: Mutex<()> = Mutex::new(());
    let _alone = ONE_DOWNLOAD.lock();
    let find = || tokio::runtime::Runtime::new().unwrap().block_on(ModelFolder::find(name, "main"));
    std::thread::spawn(find).join().unwrap().unwrap()
}

pub fn tiny_folder() -> ModelFolder {
    ModelFolder::local(in_project("tests/fixtures/tiny-qwen2"))
}

pub fn tiny(kernel: bool) -> Decoder {
    Decoder::load(&tiny_folder(), Placement::CPU.with_cpu_kernel(kernel)).unwrap()
}

/// A folder for two layers of random weights, in a shape that `settings` complete.
pub fn random_model(mut settings: Value) -> tempfile::TempDir {
    let common = json!({"random_weights": true, "vocab_size": 304, "num_hidden_layers": 2, "max_position_embeddings": 256, "rms_norm_eps": 1e-6});
    settings.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), settings.to_string()).unwrap();
    folder
}

pub fn smol() -> Decoder {
    static LOADED: OnceLock<Mutex<Decoder>> = OnceLock::new();
    let load = || Mutex::new(Decoder::load(&from_hub(SMOL), Placement::CPU.with_cpu_kernel(true)).unwrap());
    LOADED.get_or_init(load).lock().unwrap().share()
}

pub fn encoder(name: &'static str) -> Encoder {
    let settings =
        EncoderSettings { placement: Placement::CPU, max_tokens: 512, normalize: true, deterministic: false, cores: 1 };
    Encoder::start(&from_hub(name), settings).unwrap()
}

pub fn tiny_contriever() -> String {
    in_project("tests/fixtures/tiny-contriever").to_str().unwrap().to_owned()
}

pub fn dense_spec(encoder: &str) -> JobSpec {
    let mut recipe = Recipe::default();
    (recipe.retrieval.method, recipe.retrieval.encoder) = (SearchMethod::Dense, encoder.into());
    JobSpec::of_recipe(recipe)
}

pub fn engine(decoder: Decoder) -> Engine {
    Engine::start(decoder, EngineSettings { kv_slots: 8192, batch_tokens: 256, cores: 0 }).unwrap()
}

pub fn protocol(folder: &ModelFolder, recipe: &Recipe) -> Protocol {
    Protocol::new(recipe, built_in_prompts(recipe), Arc::new(ChatTokenizer::load(folder).unwrap())).unwrap()
}

pub fn built_in_prompts(recipe: &Recipe) -> Arc<Prompts> {
    Arc::new(Prompts::new(recipe, |_| unreachable!()).unwrap())
}

/// The rank and scale of the fixture's adapters.
pub const LORA: Lora = Lora { rank: 4, alpha: 8.0 };

/// `which` is `policy.` or `reference.`.
pub fn fixture_adapter(decoder: &Decoder, which: &str) -> Adapter {
    Adapter::from_tensors(&decoder.config, decoder.placement, &LORA, &fixture_tensors("grpo.safetensors", which))
        .unwrap()
}

/// One sequence by itself, with no cache.
pub fn plain_logits(decoder: &Decoder, adapter: Option<&Adapter>, tokens: &[Token]) -> Tensor {
    let segment = Segment { queries: tokens.len(), slots: (0..tokens.len() as u32).collect() };
    decoder.logits(&decoder.forward(tokens, adapter.map(Adapter::frozen).as_deref(), &decoder.pass(&[segment])))
}

pub fn random_tokens(seed: u64, count: usize) -> Vec<Token> {
    let mut rng = Seed::new(seed).rng();
    (0..count).map(|_| rng.random_range(3..300)).collect()
}

pub fn passages(texts: &[&str]) -> Vec<Passage> {
    texts.iter().enumerate().map(|(id, text)| Passage { id: id.to_string(), text: text.to_string() }).collect()
}

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.size(), expected.size());
    let gap = (actual - expected).abs().max().double_value(&[]);
    println!("largest difference: {gap:e}");
    assert!(gap <= tolerance, "they differ by {gap:e}");
}

/// All the tensors as one vector, in the order of their names.
pub fn flat(tensors: &NamedTensors) -> Tensor {
    Tensor::cat(&tensors.values().map(|tensor| tensor.detach().to_kind(Kind::Float).view(-1)).collect::<Vec<_>>(), 0)
}
