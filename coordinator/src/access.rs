//! Which jobs a caller may see.

use forage_rpc::auth::Caller;

use crate::state::{Cluster, Job, Refusal};

/// Someone else's job is refused exactly as a missing one is, so that a caller cannot probe for other people's jobs.
pub(crate) fn visible_job<'a>(cluster: &'a Cluster, caller: &Caller, id: &str) -> Result<&'a Job, Refusal> {
    let job = cluster.job(id)?;
    if caller.may_see(&job.record.owner) { Ok(job) } else { Err(Refusal::NoJob) }
}
