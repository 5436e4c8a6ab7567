//! A model folder for measurements: real or random weights, under a tokenizer whose words are its tokens.
//!
//! It has no end token and no closing tag, so every text has exactly the length that is asked for.

use std::os::unix::fs::symlink;

use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_model::decoder::{DecoderConfig, RANDOM_WEIGHTS, known_config};
use forage_model::hub::{CONFIG, ModelFolder, TOKENIZER, TOKENIZER_CONFIG};
use rand::Rng;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// The first tokens. Any word that is not a token becomes the very first.
const MARKUP: [&str; 6] = ["?", "<search>", "<answer>", "0", "1", "2"];

pub struct Stage {
    pub folder: ModelFolder,
    pub config: DecoderConfig,
    _place: TempDir,
}

pub fn word(token: usize) -> String {
    MARKUP.get(token).map_or_else(|| format!("w{token}"), |markup| (*markup).to_owned())
}

impl Stage {
    pub async fn real(name: &str) -> Result<Self, Failure> {
        let source = ModelFolder::find(name, "main").await?;
        let stage = Self::new(source.json(CONFIG)?)?;
        for entry in source.path.read_dir().map_err(Failure::run)?.flatten() {
            let link = stage.folder.path.join(entry.file_name());
            if entry.file_name().to_string_lossy().contains("model") && !link.exists() {
                std::path::absolute(entry.path()).and_then(|file| symlink(file, &link)).map_err(Failure::run)?;
            }
        }
        Ok(stage)
    }

    /// A well-known model's shape needs no hub.
    pub async fn random(name: &str) -> Result<Self, Failure> {
        Self::of_shape(match known_config(name) {
            Some(config) => config,
            None => ModelFolder::find_settings(name, "main").await?.json(CONFIG)?,
        })
    }

    pub fn of_shape(mut config: Value) -> Result<Self, Failure> {
        let text_model =
            if config.get("text_config").is_some() { config.get_mut("text_config") } else { Some(&mut config) };
        text_model.and_then(Value::as_object_mut).map(|config| config.insert(RANDOM_WEIGHTS.into(), true.into()));
        Self::new(config)
    }

    fn new(mut config: Value) -> Result<Self, Failure> {
        let place = tempfile::tempdir().map_err(Failure::run)?;
        let folder = ModelFolder::local(place.path());
        let write = |name: &str, content: Value| write_file(&folder.path.join(name), content.to_string().as_bytes());
        config.as_object_mut().and_then(|config| config.shift_remove("eos_token_id"));
        write(CONFIG, config)?;
        let config = DecoderConfig::load(&folder)?;
        let words: Map<String, Value> =
            (0..config.vocabulary as usize).map(|token| (word(token), token.into())).collect();
        let model = json!({"type": "WordLevel", "unk_token": MARKUP[0], "vocab": words});
        write(TOKENIZER, json!({"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}))?;
        write(TOKENIZER_CONFIG, json!({"chat_template": "{{ messages[0].content }}"}))?;
        Ok(Self { folder, config, _place: place })
    }

    pub fn name(&self) -> String {
        self.folder.path.display().to_string()
    }

    pub fn tokens(&self, rng: &mut impl Rng, count: usize) -> Vec<u32> {
        (0..count).map(|_| rng.random_range(0..self.config.vocabulary as u32)).collect()
    }

    pub fn text(&self, rng: &mut impl Rng, count: usize) -> String {
        Vec::from_iter(self.tokens(rng, count).into_iter().map(|token| word(token as usize))).join(" ")
    }
}
