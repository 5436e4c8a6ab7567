//! Why the learner stopped working on a job.

use forage_model::ModelError;
use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub(super) enum LearnerError {
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A call to the coordinator, or a transfer to or from its artifact store, failed.
    #[error("{}", .0.message())]
    Rpc(#[from] Status),
    #[error("a checkpoint's upload crashed: {0}")]
    UploadCrashed(#[from] tokio::task::JoinError),
}
