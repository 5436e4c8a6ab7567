//! A language model's own tokenizer and chat template.

mod template;

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use forage_core::codec::{Codec, CodecError, Token};
use serde_json::Value;
use tokenizers::Tokenizer;

use self::template::{ChatTemplate, token_text};
use crate::Result;
use crate::hub::{CONFIG, GENERATION_CONFIG, ModelFolder, TOKENIZER, TOKENIZER_CONFIG};

/// Marks a place where text is split before it is tokenized, so that no token can span that place.
///
/// It is a Unicode noncharacter, which is reserved for a program's internal use.
const SPLIT_MARK: char = '\u{fdd0}';

/// Turns text and chats into a model's tokens, and back.
///
/// A control token, such as `<|im_end|>`, can come only from the chat template or from markup. If a message or a
/// passage contains the text of one, that is encoded as ordinary text, so that it cannot end a turn or start one.
pub struct ChatTokenizer {
    tokenizer: Tokenizer,
    template: ChatTemplate,
    /// Finds the texts of the control tokens.
    control_texts: AhoCorasick,
    /// The tokens that end the assistant's turn.
    end_tokens: BTreeSet<Token>,
}

impl ChatTokenizer {
    /// Reads the tokenizer and the chat template from a model's folder.
    pub fn load(folder: &ModelFolder) -> Result<Self> {
        let tokenizer = load_tokenizer(folder)?;
        let tokenizer_config: Value = folder.json(TOKENIZER_CONFIG)?;
        let template = ChatTemplate::load(folder, &tokenizer_config)?;
        let end_tokens = find_end_tokens(folder, &tokenizer, &tokenizer_config)?;
        let control_texts =
            AhoCorasick::new(control_texts(&tokenizer)).map_err(|cause| folder.error(TOKENIZER, cause))?;

        let loaded = Self { tokenizer, template, control_texts, end_tokens };
        // A template that cannot be rendered should fail now, and not in the middle of a run.
        loaded.encode_prompt("?").map_err(|cause| folder.error(TOKENIZER_CONFIG, cause))?;
        Ok(loaded)
    }

    /// Encodes `(role, text)` messages in the chat template, up to where the assistant's reply starts.
    pub fn encode_chat(&self, messages: &[(&str, &str)]) -> std::result::Result<Vec<Token>, CodecError> {
        let messages = messages.iter().map(|&(role, text)| (role, self.escape_control_texts(text)));
        let chat = self.template.render(messages).map_err(|cause| CodecError(format!("the chat template: {cause}")))?;
        self.encode_between_marks(&chat)
    }

    /// Puts a [`SPLIT_MARK`] after the first character of every control token's text.
    fn escape_control_texts(&self, text: &str) -> String {
        let starts: BTreeSet<usize> =
            self.control_texts.find_overlapping_iter(text).map(|found| found.start()).collect();
        let mut escaped = String::with_capacity(text.len());
        for (offset, character) in text.char_indices() {
            escaped.push(character);
            if starts.contains(&offset) {
                escaped.push(SPLIT_MARK);
            }
        }
        escaped
    }

    /// Encodes each piece between split marks by itself. The marks are dropped.
    fn encode_between_marks(&self, text: &str) -> std::result::Result<Vec<Token>, CodecError> {
        let add_special_tokens = false;
        let mut tokens = Vec::new();
        for piece in text.split(SPLIT_MARK) {
            let encoding = self.tokenizer.encode_fast(piece, add_special_tokens).map_err(codec_error)?;
            tokens.extend(encoding.get_ids());
        }
        Ok(tokens)
    }
}

impl Codec for ChatTokenizer {
    fn encode_markup(&self, text: &str) -> std::result::Result<Vec<Token>, CodecError> {
        self.encode_between_marks(text)
    }

    fn encode_plain(&self, text: &str) -> std::result::Result<Vec<Token>, CodecError> {
        self.encode_between_marks(&self.escape_control_texts(text))
    }

    fn encode_prompt(&self, message: &str) -> std::result::Result<Vec<Token>, CodecError> {
        self.encode_chat(&[("user", message)])
    }

    fn decode(&self, tokens: &[Token]) -> std::result::Result<String, CodecError> {
        let skip_special_tokens = false;
        self.tokenizer.decode(tokens, skip_special_tokens).map_err(codec_error)
    }

    fn is_end(&self, token: Token) -> bool {
        self.end_tokens.contains(&token)
    }
}

/// Every token that any of the model's files names as the end of a sequence. The files often disagree.
fn find_end_tokens(folder: &ModelFolder, tokenizer: &Tokenizer, tokenizer_config: &Value) -> Result<BTreeSet<Token>> {
    let mut end_tokens = BTreeSet::new();
    if let Some(text) = token_text(&tokenizer_config["eos_token"])
        && let Some(token) = tokenizer.token_to_id(text)
    {
        end_tokens.insert(token);
    }
    for file in [CONFIG, GENERATION_CONFIG] {
        if !folder.has(file) {
            continue;
        }
        let config: Value = folder.json(file)?;
        let ids = match &config["eos_token_id"] {
            Value::Array(ids) => ids.as_slice(),
            single_id => std::slice::from_ref(single_id),
        };
        end_tokens.extend(ids.iter().filter_map(Value::as_u64).filter_map(|id| Token::try_from(id).ok()));
    }
    Ok(end_tokens)
}

fn control_texts(tokenizer: &Tokenizer) -> impl Iterator<Item = String> {
    let added_tokens = tokenizer.get_added_tokens_decoder().into_values();
    // Some markup, such as Qwen's <tool_call>, is an added token that is not flagged as special.
    added_tokens.filter(|token| token.special || token.content.starts_with('<')).map(|token| token.content)
}

fn codec_error(cause: tokenizers::Error) -> CodecError {
    CodecError(format!("the tokenizer: {cause}"))
}

/// Reads the folder's tokenizer, and turns off the padding and truncation that some models ship with.
pub(crate) fn load_tokenizer(folder: &ModelFolder) -> Result<Tokenizer> {
    let error = |cause| folder.error(TOKENIZER, cause);
    let mut tokenizer: Tokenizer = folder.text(TOKENIZER)?.parse().map_err(error)?;
    tokenizer.with_padding(None).with_truncation(None).map_err(error)?;
    Ok(tokenizer)
}
