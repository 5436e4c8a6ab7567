//! Why a command did not finish, which decides its exit status.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("error: {0}")]
    Run(String),
    #[error("error: {0}")]
    Input(String),
    #[error("Stopped. Run the same command to resume.")]
    Interrupted,
}

impl Failure {
    pub fn run(cause: impl Display) -> Self {
        Self::Run(cause.to_string())
    }

    pub fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Run(_) => 1,
            Self::Input(_) => 2,
            Self::Interrupted => 130,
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
