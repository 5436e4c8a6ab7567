//! Why a command did not finish, which decides its exit status.

use std::fmt::Display;
use std::path::Path;

use forage_judge_svc::JudgeError;
use forage_retriever_svc::RetrieverError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("error: {0}")]
    Run(String),
    #[error("error: {0}")]
    Input(String),
    #[error("{0}")]
    Interrupted(&'static str),
}

impl Failure {
    pub fn run(cause: impl Display) -> Self {
        Self::Run(cause.to_string())
    }

    pub fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    /// A file that could not be written.
    pub fn in_file(path: &Path, cause: std::io::Error) -> Self {
        Self::run(format!("{}: {cause}", path.display()))
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Run(_) => 1,
            Self::Input(_) => 2,
            Self::Interrupted(_) => 130,
        }
    }
}

impl From<forage_data::DataError> for Failure {
    fn from(error: forage_data::DataError) -> Self {
        Self::input(error)
    }
}

impl From<forage_model::ModelError> for Failure {
    fn from(error: forage_model::ModelError) -> Self {
        match error {
            forage_model::ModelError::Failed(_) => Self::run(error),
            _ => Self::input(error),
        }
    }
}

impl From<RetrieverError> for Failure {
    fn from(error: RetrieverError) -> Self {
        match error {
            RetrieverError::Encoder(error) => error.into(),
            RetrieverError::Refused(_) => Self::input(error),
            _ => Self::run(error),
        }
    }
}

impl From<JudgeError> for Failure {
    fn from(error: JudgeError) -> Self {
        if let JudgeError::Model(error) = error { error.into() } else { Self::input(error) }
    }
}

impl From<forage_core::codec::CodecError> for Failure {
    fn from(error: forage_core::codec::CodecError) -> Self {
        Self::run(error)
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        Self::run(status.message())
    }
}
