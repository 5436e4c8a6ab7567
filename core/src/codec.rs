//! What the domain needs from a tokenizer.

pub type Token = u32;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(pub String);

pub trait Codec: Send + Sync {
    /// Encodes text that Forage wrote, such as a tag, which may map to one of the model's added tokens.
    fn encode_markup(&self, text: &str) -> Result<Vec<Token>, CodecError>;

    /// Encodes text from outside. The result never holds a control token.
    fn encode_plain(&self, text: &str) -> Result<Vec<Token>, CodecError>;

    /// Encodes `message` as a user's turn in the model's chat template, up to where the assistant starts.
    fn encode_prompt(&self, message: &str) -> Result<Vec<Token>, CodecError>;

    fn decode(&self, tokens: &[Token]) -> Result<String, CodecError>;

    /// Whether the model uses this token to end its turn.
    fn is_end(&self, token: Token) -> bool;
}
