//! Removes the files of a deleted job.

use std::collections::BTreeSet;

use forage_core::task::Artifact;
use tonic::Status;

use crate::leader::Leader;
use crate::state::Cluster;

/// The uploads that a deleted job was made from, and that no other job uses.
struct OrphanedUploads {
    owner: String,
    artifacts: BTreeSet<Artifact>,
}

impl Leader {
    /// Deletes a deleted job's files and the uploads that only it used, and then forgets the job.
    pub(crate) async fn purge(&self, job_id: &str) -> Result<(), Status> {
        let Some(orphaned) = self.read(|cluster| orphaned_uploads(cluster, job_id)).await? else { return Ok(()) };
        let store = &self.settings.store;
        for artifact in &orphaned.artifacts {
            store.uploads(&orphaned.owner).delete(artifact).await?;
        }
        store.job(job_id).delete_all().await?;
        self.state.change(|cluster, now| cluster.purged(job_id, now)).await
    }

    /// Call this after writing to a job's folder. If the job was deleted meanwhile, nothing else would remove the file.
    pub(crate) async fn delete_files_if_job_is_gone(&self, job_id: &str) -> Result<(), Status> {
        // The job nearly always exists, and finding that out need not wait for the journal.
        if self.state.peek(|cluster, _| cluster.job(job_id).is_ok())? {
            return Ok(());
        }
        let is_durably_gone = self.read(|cluster| cluster.job(job_id).is_err()).await?;
        if is_durably_gone {
            self.settings.store.job(job_id).delete_all().await?;
        }
        Ok(())
    }
}

/// Returns `None` unless the job is deleted and has not been purged yet.
fn orphaned_uploads(cluster: &Cluster, job_id: &str) -> Option<OrphanedUploads> {
    let job = cluster.all_jobs().get(job_id)?;
    if !job.is_deleted() {
        return None;
    }
    let owner = job.record.owner.clone();
    let mut artifacts = job.record.uploads.clone();
    for (_, other) in cluster.jobs() {
        if other.record.owner == owner {
            artifacts.retain(|artifact| !other.record.uploads.contains(artifact));
        }
    }
    Some(OrphanedUploads { owner, artifacts })
}
