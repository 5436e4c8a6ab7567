//! A temporary model folder for checks and benchmarks, with real or random weights.
//!
//! Its tokenizer makes one token of each word. It has no end token and no closing tag, so every text and every
//! generation has exactly the length that is asked for.

use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_core::codec::Token;
use forage_model::decoder::{DecoderConfig, RANDOM_WEIGHTS, known_config};
use forage_model::hub::{CONFIG, ModelFolder, TOKENIZER, TOKENIZER_CONFIG};
use rand::Rng;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// The first words of the vocabulary: the unknown word, the opening tags, and the judge's verdicts.
const SPECIAL_WORDS: [&str; 6] = [UNKNOWN_WORD, "<search>", "<answer>", "0", "1", "2"];
const UNKNOWN_WORD: &str = "?";

pub struct TestModel {
    pub folder: ModelFolder,
    pub config: DecoderConfig,
    /// Removes the folder when it is dropped.
    _directory: TempDir,
}

/// The word that the tokenizer turns into this token.
pub fn word(token: usize) -> String {
    match SPECIAL_WORDS.get(token) {
        Some(&special) => special.to_owned(),
        None => format!("w{token}"),
    }
}

impl TestModel {
    /// The weights of a hub id or a folder.
    pub async fn with_real_weights(name: &str) -> Result<Self, Failure> {
        let source = ModelFolder::find(name, "main").await?;
        let model = Self::new(source.json(CONFIG)?)?;
        link_weight_files(&source.path, &model.folder.path).map_err(Failure::run)?;
        Ok(model)
    }

    /// Random weights in the shape of a hub id or a folder. A well-known model's shape needs no hub.
    pub async fn with_random_weights(name: &str) -> Result<Self, Failure> {
        let config = match known_config(name) {
            Some(config) => config,
            None => ModelFolder::find_settings(name, "main").await?.json(CONFIG)?,
        };
        Self::of_shape(config)
    }

    /// Random weights in the shape of a `config.json`.
    pub fn of_shape(mut config: Value) -> Result<Self, Failure> {
        // A multimodal model keeps its decoder's settings under `text_config`.
        let decoder = if config.get("text_config").is_some() { &mut config["text_config"] } else { &mut config };
        if let Some(settings) = decoder.as_object_mut() {
            settings.insert(RANDOM_WEIGHTS.into(), true.into());
        }
        Self::new(config)
    }

    fn new(mut config: Value) -> Result<Self, Failure> {
        let directory = tempfile::tempdir().map_err(Failure::run)?;
        let folder = ModelFolder::local(directory.path());
        let write = |name: &str, content: Value| write_file(&folder.path.join(name), content.to_string().as_bytes());

        if let Some(settings) = config.as_object_mut() {
            settings.shift_remove("eos_token_id");
        }
        write(CONFIG, config)?;
        let config = DecoderConfig::load(&folder)?;
        write(TOKENIZER, word_tokenizer(config.vocabulary as usize))?;
        write(TOKENIZER_CONFIG, json!({"chat_template": "{{ messages[0].content }}"}))?;
        Ok(Self { folder, config, _directory: directory })
    }

    /// What a recipe's `model.name` must be in order to use this model.
    pub fn name(&self) -> String {
        self.folder.path.display().to_string()
    }

    pub fn random_tokens(&self, rng: &mut impl Rng, count: usize) -> Vec<Token> {
        (0..count).map(|_| rng.random_range(0..self.config.vocabulary as u32)).collect()
    }

    /// A text of exactly `count` tokens.
    pub fn random_text(&self, rng: &mut impl Rng, count: usize) -> String {
        let words: Vec<String> = self.random_tokens(rng, count).into_iter().map(|token| word(token as usize)).collect();
        words.join(" ")
    }
}

/// The content of a `tokenizer.json`.
fn word_tokenizer(vocabulary: usize) -> Value {
    let words: Map<String, Value> = (0..vocabulary).map(|token| (word(token), token.into())).collect();
    json!({
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "unk_token": UNKNOWN_WORD, "vocab": words},
    })
}

/// Links the files that have `model` in their names, which are the weights and their index.
fn link_weight_files(source: &Path, target: &Path) -> io::Result<()> {
    for entry in source.read_dir()?.flatten() {
        let link = target.join(entry.file_name());
        if entry.file_name().to_string_lossy().contains("model") && !link.exists() {
            symlink(std::path::absolute(entry.path())?, &link)?;
        }
    }
    Ok(())
}
