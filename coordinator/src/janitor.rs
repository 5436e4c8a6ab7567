//! Keeps memory and the store from growing: archives reports, and deletes what nobody will ask for again.
//!
//! It deletes only on the word of durable state, so a deposed leader can delete nothing that its successor needs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant, SystemTime};

use tonic::Status;

use crate::Leader;
use crate::state::{Cluster, Hold, Report};

const INTERVAL: Duration = Duration::from_secs(1);
/// How long an upload waits for a job to use it.
const UNUSED_UPLOAD_LIFE: Duration = Duration::from_secs(24 * 3600);

impl Leader {
    pub(crate) async fn keep_tidy(&self) -> Infallible {
        let (mut swept, mut last_warning) = (Instant::now(), String::new());
        loop {
            tokio::time::sleep(INTERVAL).await;
            let mut outcome = self.tidy().await;
            if swept.elapsed() > UNUSED_UPLOAD_LIFE / 24 {
                (swept, outcome) = (Instant::now(), outcome.and(self.sweep_uploads().await));
            }
            let warning = outcome.err().map(|status| status.message().to_owned()).unwrap_or_default();
            if !warning.is_empty() && warning != last_warning {
                tracing::warn!("cannot tidy up: {warning}");
            }
            last_warning = warning;
        }
    }

    /// Deleting comes first, since it is what can mend a full disk.
    pub async fn tidy(&self) -> Result<(), Status> {
        let store = &self.settings.store;
        for (job, artifact) in self.ledger.decide(|cluster, _| Ok(cluster.take_garbage())).await? {
            store.blobs(&job).delete(&artifact).await?;
        }
        let deleted = |cluster: &Cluster| {
            cluster
                .all_jobs()
                .iter()
                .filter(|(_, job)| job.hold == Some(Hold::Deleted))
                .map(|(id, _)| id.clone())
                .collect()
        };
        for id in self.read::<Vec<String>>(deleted).await? {
            self.purge(&id).await?;
        }
        let unarchived = |cluster: &Cluster| {
            cluster
                .jobs()
                .filter(|(_, job)| !job.reports.is_empty())
                .map(|(id, job)| (id.clone(), job.archived, job.reports.clone()))
                .collect()
        };
        for (id, first, reports) in self.read::<Vec<_>>(unarchived).await? {
            for (report, index) in reports.iter().zip(first..) {
                store.reports(&id).write(&index.to_string(), serde_json::json!(report).to_string().into()).await?;
            }
            self.ledger.peek(|cluster, now| cluster.archived(&id, first + reports.len(), now))?;
            self.delete_if_gone(&id).await?;
        }
        Ok(())
    }

    /// A report that exists, from memory or from the archive.
    pub(crate) async fn report(&self, id: &str, index: usize) -> Result<Report, Status> {
        let in_memory = |cluster: &Cluster| {
            Ok(cluster.job(id).map(|job| job.reports.get(index.checked_sub(job.archived)?).cloned())?)
        };
        if let Some(report) = self.ledger.read(in_memory).await? {
            return Ok(report);
        }
        let json = self.settings.store.reports(id).read(&index.to_string()).await?;
        serde_json::from_slice(&json).map_err(|_| Status::data_loss(format!("report {index} is damaged")))
    }

    /// Deletes a deleted job's files, and the uploads that it alone used, and then forgets it.
    pub(crate) async fn purge(&self, id: &str) -> Result<(), Status> {
        let own_uploads = |cluster: &Cluster| {
            let record = &cluster.all_jobs().get(id).filter(|job| job.hold == Some(Hold::Deleted))?.record;
            let siblings = cluster.jobs().filter(|(_, job)| job.record.owner == record.owner);
            Some((
                record.owner.clone(),
                siblings.fold(record.uploads.clone(), |own, (_, job)| &own - &job.record.uploads),
            ))
        };
        let Some((owner, uploads)) = self.read(own_uploads).await? else { return Ok(()) };
        for upload in &uploads {
            self.settings.store.uploads(&owner).delete(upload).await?;
        }
        self.settings.store.job(id).delete_all().await?;
        self.ledger.change(|cluster, now| cluster.purged(id, now)).await
    }

    /// Call after writing to a job's folder, which may have been deleted meanwhile.
    pub(crate) async fn delete_if_gone(&self, id: &str) -> Result<(), Status> {
        let is_gone = |cluster: &Cluster| cluster.job(id).is_err();
        if self.ledger.peek(|cluster, _| is_gone(cluster))? && self.read(is_gone).await? {
            self.settings.store.job(id).delete_all().await?;
        }
        Ok(())
    }

    async fn sweep_uploads(&self) -> Result<(), Status> {
        let (store, all) = (&self.settings.store, self.settings.store.all_uploads());
        let objects = all.list().await?;
        let in_use = |cluster: &Cluster| {
            let records = cluster.jobs().map(|(_, job)| &job.record);
            records
                .flat_map(|record| {
                    record.uploads.iter().map(|upload| store.uploads(&record.owner).location(&upload.sha256))
                })
                .collect()
        };
        let in_use: BTreeSet<_> = self.read(in_use).await?;
        for object in objects.into_iter().filter(|object| !in_use.contains(&object.location)) {
            if SystemTime::from(object.last_modified).elapsed().is_ok_and(|age| age > UNUSED_UPLOAD_LIFE) {
                all.delete_at(&object.location).await?;
            }
        }
        Ok(())
    }

    /// Deletes the uploads that crashes left in a job's folder on this machine. No worker may be running.
    pub async fn sweep_blobs(&self, id: &str) -> Result<(), Status> {
        let in_use = self.ledger.read(|cluster| Ok(cluster.job(id)?.blobs_in_use())).await?;
        let entries = self
            .settings
            .store
            .blobs(id)
            .folder()
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let unused = entries.filter(|entry| !in_use.iter().any(|artifact| entry.file_name() == *artifact.sha256));
        unused.for_each(|entry| drop(std::fs::remove_file(entry.path())));
        Ok(())
    }
}
