//! A language model's own tokenizer and chat template.

mod template;

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use forage_core::codec::{Codec, CodecError, Token};
use serde_json::Value;
use tokenizers::Tokenizer;

use self::template::ChatTemplate;
use crate::Result;
use crate::hub::{CONFIG, GENERATION_CONFIG, ModelFolder, TOKENIZER, TOKENIZER_CONFIG};

/// A Unicode noncharacter. It marks where text is cut before tokenizing, so that no control token can form there.
const SEAM: char = '\u{fdd0}';

pub struct ChatTokenizer {
    tokenizer: Tokenizer,
    template: ChatTemplate,
    control_texts: AhoCorasick,
    end_tokens: BTreeSet<Token>,
}

impl ChatTokenizer {
    pub fn load(folder: &ModelFolder) -> Result<Self> {
        let tokenizer = load_tokenizer(folder)?;
        let settings: Value = folder.json(TOKENIZER_CONFIG)?;
        let template = ChatTemplate::load(folder, &settings)?;

        let mut end_tokens = BTreeSet::new();
        end_tokens.extend(template::token_text(&settings["eos_token"]).and_then(|text| tokenizer.token_to_id(text)));
        for file in [CONFIG, GENERATION_CONFIG].into_iter().filter(|file| folder.has(file)) {
            let ids = &folder.json::<Value>(file)?["eos_token_id"];
            let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
            end_tokens.extend(ids.iter().filter_map(|id| Token::try_from(id.as_u64()?).ok()));
        }

        // Some markup, such as Qwen's <tool_call>, is an added token without being flagged as special.
        let added = tokenizer.get_added_tokens_decoder().into_values();
        let controls = added.filter(|token| token.special || token.content.starts_with('<')).map(|token| token.content);
        let control_texts = AhoCorasick::new(controls).map_err(|cause| folder.error(TOKENIZER, cause))?;

        let loaded = Self { tokenizer, template, control_texts, end_tokens };
        loaded.encode_prompt("?").map_err(|cause| folder.error(TOKENIZER_CONFIG, cause))?;
        Ok(loaded)
    }

    /// Encodes `(role, text)` messages in the chat template, up to where the assistant starts.
    pub fn encode_chat(&self, messages: &[(&str, &str)]) -> std::result::Result<Vec<Token>, CodecError> {
        let messages = messages.iter().map(|&(role, text)| (role, self.break_controls(text)));
        let chat = self.template.render(messages).map_err(|cause| CodecError(format!("the chat template: {cause}")))?;
        self.encode_pieces(&chat)
    }

    /// Puts a seam after the first character of every control token's text.
    fn break_controls(&self, text: &str) -> String {
        let starts: BTreeSet<usize> =
            self.control_texts.find_overlapping_iter(text).map(|found| found.start()).collect();
        let mut broken = String::with_capacity(text.len());
        for (offset, character) in text.char_indices() {
            broken.push(character);
            if starts.contains(&offset) {
                broken.push(SEAM);
            }
        }
        broken
    }

    fn encode_pieces(&self, text: &str) -> std::result::Result<Vec<Token>, CodecError> {
        let mut tokens = Vec::new();
        for piece in text.split(SEAM) {
            tokens.extend(self.tokenizer.encode_fast(piece, false).map_err(codec_error)?.get_ids());
        }
        Ok(tokens)
    }
}

impl Codec for ChatTokenizer {
    fn encode_markup(&self, text: &str) -> std::result::Result<Vec<Token>, CodecError> {
        self.encode_pieces(text)
    }

    fn encode_plain(&self, text: &str) -> std::result::Result<Vec<Token>, CodecError> {
        self.encode_pieces(&self.break_controls(text))
    }

    fn encode_prompt(&self, message: &str) -> std::result::Result<Vec<Token>, CodecError> {
        self.encode_chat(&[("user", message)])
    }

    fn decode(&self, tokens: &[Token]) -> std::result::Result<String, CodecError> {
        self.tokenizer.decode(tokens, false).map_err(codec_error)
    }

    fn is_end(&self, token: Token) -> bool {
        self.end_tokens.contains(&token)
    }
}

fn codec_error(cause: tokenizers::Error) -> CodecError {
    CodecError(format!("the tokenizer: {cause}"))
}

/// The folder's tokenizer, without the padding and truncation that some ship with.
pub(crate) fn load_tokenizer(folder: &ModelFolder) -> Result<Tokenizer> {
    let error = |cause| folder.error(TOKENIZER, cause);
    let mut tokenizer: Tokenizer = folder.text(TOKENIZER)?.parse().map_err(error)?;
    tokenizer.with_padding(None).with_truncation(None).map_err(error)?;
    Ok(tokenizer)
}
