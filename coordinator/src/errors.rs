//! The gRPC status that each of the coordinator's own errors is sent as.

use std::fmt::Display;

use tonic::Status;

use crate::state::Refusal;

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let message = refusal.to_string();
        match refusal {
            Refusal::NoJob => Self::not_found(message),
            Refusal::OtherLearner => Self::aborted(message),
            Refusal::Ended(_) | Refusal::NotReady => Self::failed_precondition(message),
        }
    }
}

/// A temporary file on the coordinator's own disk could not be written or read.
pub(crate) fn temp_file_error(cause: impl Display) -> Status {
    Status::resource_exhausted(format!("the coordinator's temporary files: {cause}"))
}
