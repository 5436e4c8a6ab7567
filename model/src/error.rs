use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, ModelError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ModelError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("model {name:?}: {cause}")]
    Hub { name: String, cause: String },
    #[error("device {name:?}: {cause}")]
    Device { name: String, cause: String },
    /// The caller asked for something that this model cannot do.
    #[error("{0}")]
    Refused(String),
    #[error("the model failed: {0}")]
    Failed(String),
}

/// In the words of libtorch's CUDA and CPU allocators.
pub(crate) fn says_out_of_memory(message: &str) -> bool {
    ["out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc"].iter().any(|sign| message.contains(sign))
}

impl ModelError {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Failed(cause) if says_out_of_memory(cause))
    }

    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

impl From<tch::TchError> for ModelError {
    fn from(error: tch::TchError) -> Self {
        Self::Failed(error.to_string())
    }
}
