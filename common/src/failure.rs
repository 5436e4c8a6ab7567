//! Why a command did not finish, which decides its exit status.

use std::fmt::Display;
use std::path::Path;

#[cfg(feature = "engine")]
use forage_coordinator::journal::{JournalError, Problem};
#[cfg(feature = "engine")]
use forage_judge_svc::JudgeError;
#[cfg(feature = "engine")]
use forage_retriever_svc::RetrieverError;
use forage_service::retry::is_outage;
use forage_service::server::ServerError;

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

    pub fn into_cause(self) -> String {
        match self {
            Self::Run(cause) | Self::Input(cause) => cause,
            Self::Interrupted(farewell) => farewell.to_owned(),
        }
    }

    pub fn status(&self) -> i32 {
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

#[cfg(feature = "engine")]
impl From<forage_model::ModelError> for Failure {
    fn from(error: forage_model::ModelError) -> Self {
        match error {
            forage_model::ModelError::Failed(_) => Self::run(error),
            _ => Self::input(error),
        }
    }
}

#[cfg(feature = "engine")]
impl From<RetrieverError> for Failure {
    fn from(error: RetrieverError) -> Self {
        match error {
            RetrieverError::Encoder(error) => error.into(),
            RetrieverError::Refused(_) | RetrieverError::Unreachable(_) => Self::input(error),
            _ => Self::run(error),
        }
    }
}

#[cfg(feature = "engine")]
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
        use tonic::Code::{
            AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, PermissionDenied, Unauthenticated,
        };
        match status.code() {
            AlreadyExists | FailedPrecondition | InvalidArgument | NotFound | PermissionDenied | Unauthenticated => {
                Self::input(status.message())
            }
            _ if is_outage(&status) => Self::run(format!("the coordinator is not available: {}", status.message())),
            _ => Self::run(status.message()),
        }
    }
}

impl From<ServerError> for Failure {
    fn from(error: ServerError) -> Self {
        Self::run(error)
    }
}

#[cfg(feature = "engine")]
impl From<JournalError> for Failure {
    fn from(error: JournalError) -> Self {
        if matches!(error.problem, Problem::Locked | Problem::Damaged(_) | Problem::Newer(_)) {
            Self::input(error)
        } else {
            Self::run(error)
        }
    }
}
