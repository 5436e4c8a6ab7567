//! The input conventions of a dense retriever's embedding model, from its preset and the keys that override it.

use serde::{Deserialize, Serialize};

use super::keys::{Preset, Retrieval};

/// How texts are given to an embedding model, and how their embeddings are compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncoderSpec {
    pub query_prefix: String,
    pub passage_prefix: String,
    /// Longer texts are truncated to this many tokens.
    pub max_tokens: usize,
    /// If true, texts are compared by cosine. If false, by the inner product of their raw embeddings.
    pub normalize: bool,
}

impl Preset {
    /// Guesses the preset from the words in the model's name.
    fn for_model(model_name: &str) -> Self {
        let name = model_name.to_lowercase();
        let words: Vec<&str> = name.split(|character: char| !character.is_alphanumeric()).collect();
        if words.contains(&"contriever") || words.contains(&"mcontriever") {
            Self::Contriever
        } else if words.contains(&"e5") {
            Self::E5
        } else {
            Self::Plain
        }
    }

    fn spec(self) -> EncoderSpec {
        let plain = EncoderSpec {
            query_prefix: String::new(),
            passage_prefix: String::new(),
            max_tokens: 256,
            normalize: true,
        };
        match self {
            Self::E5 => EncoderSpec { query_prefix: "query: ".into(), passage_prefix: "passage: ".into(), ..plain },
            Self::Contriever => EncoderSpec { max_tokens: 512, normalize: false, ..plain },
            Self::Plain => plain,
        }
    }
}

impl Retrieval {
    /// The preset's conventions, with the recipe's overrides applied.
    pub fn encoder_spec(&self) -> EncoderSpec {
        let preset = self.preset.unwrap_or_else(|| Preset::for_model(&self.encoder));
        let defaults = preset.spec();
        EncoderSpec {
            query_prefix: self.query_prefix.clone().unwrap_or(defaults.query_prefix),
            passage_prefix: self.passage_prefix.clone().unwrap_or(defaults.passage_prefix),
            max_tokens: self.max_tokens.unwrap_or(defaults.max_tokens),
            normalize: defaults.normalize,
        }
    }
}
