//! The interface to a tokenizer, so that core depends on no tokenizer library.

/// A token's id in the model's vocabulary.
pub type Token = u32;

/// The tokenizer or its chat template failed, with this message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(pub String);

/// A model's tokenizer, together with its chat template.
pub trait Codec: Send + Sync {
    /// Encodes text that Forage wrote, such as a tag, which may map to one of the model's added tokens.
    fn encode_markup(&self, text: &str) -> Result<Vec<Token>, CodecError>;

    /// Encodes untrusted text, such as a passage. The result never holds a control token.
    fn encode_plain(&self, text: &str) -> Result<Vec<Token>, CodecError>;

    /// Encodes `message` as a user's turn in the model's chat template, up to where the assistant starts.
    fn encode_prompt(&self, message: &str) -> Result<Vec<Token>, CodecError>;

    /// Turns tokens back into text.
    fn decode(&self, tokens: &[Token]) -> Result<String, CodecError>;

    /// Whether the model uses this token to end its turn, as with an end-of-sequence token.
    fn is_end(&self, token: Token) -> bool;
}
