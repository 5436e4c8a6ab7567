//! What a job's state means to a client.

use forage_proto::v1::{Job, JobState};

/// The job's state as one lower-case word, such as "running".
pub fn state_name(job: &Job) -> String {
    job.state().as_str_name().trim_start_matches("JOB_STATE_").to_lowercase()
}

/// Returns why the job did not finish, unless it did.
pub fn require_finished(job: &Job) -> Result<(), String> {
    match job.state() {
        JobState::Finished => Ok(()),
        JobState::Failed => Err(job.reason.clone()),
        _ => Err(format!("the job was {}", state_name(job))),
    }
}

/// Whether the job has finished, failed or been cancelled.
pub(crate) fn has_ended(job: &Job) -> bool {
    matches!(job.state(), JobState::Finished | JobState::Failed | JobState::Cancelled)
}
