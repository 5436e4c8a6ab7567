//! How a retrieval encoder expects to be used.

use serde::{Deserialize, Serialize};

use super::{Preset, Retrieval};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncoderSpec {
    pub query_prefix: String,
    pub passage_prefix: String,
    pub max_tokens: usize,
    /// Whether texts are compared by cosine, or else by the inner product of their raw embeddings.
    pub normalize: bool,
}

impl Preset {
    fn of(encoder: &str) -> Self {
        let name = encoder.to_lowercase();
        let mentions = |word: &str| name.split(|c: char| !c.is_alphanumeric()).any(|each| each == word);
        match () {
            () if mentions("contriever") || mentions("mcontriever") => Self::Contriever,
            () if mentions("e5") => Self::E5,
            () => Self::Plain,
        }
    }
}

impl Retrieval {
    pub fn encoder_spec(&self) -> EncoderSpec {
        let (query_prefix, passage_prefix, max_tokens, normalize) =
            match self.preset.unwrap_or_else(|| Preset::of(&self.encoder)) {
                Preset::E5 => ("query: ", "passage: ", 256, true),
                Preset::Contriever => ("", "", 512, false),
                Preset::Plain => ("", "", 256, true),
            };
        EncoderSpec {
            query_prefix: self.query_prefix.as_deref().unwrap_or(query_prefix).to_owned(),
            passage_prefix: self.passage_prefix.as_deref().unwrap_or(passage_prefix).to_owned(),
            max_tokens: self.max_tokens.unwrap_or(max_tokens),
            normalize,
        }
    }
}
