//! Moves a job's reports from memory to the artifact store, and reads them from either place.

use tonic::Status;

use crate::leader::Leader;
use crate::state::{Cluster, Job, Report};

/// One job's reports that are still in memory.
struct UnarchivedReports {
    job_id: String,
    /// The index of the first of them among all the job's reports.
    first_index: usize,
    reports: Vec<Report>,
}

impl Leader {
    /// Writes every report that is in memory to the artifact store, and then drops it from memory.
    pub(crate) async fn archive_reports(&self) -> Result<(), Status> {
        for UnarchivedReports { job_id, first_index, reports } in self.read(unarchived_reports).await? {
            let archive = self.settings.store.reports(&job_id);
            for (offset, report) in reports.iter().enumerate() {
                let name = (first_index + offset).to_string();
                let json = serde_json::json!(report).to_string();
                archive.write(&name, json.into_bytes()).await?;
            }
            let archived = first_index + reports.len();
            self.state.change_without_waiting(|cluster, now| cluster.archived(&job_id, archived, now))?;
            self.delete_files_if_job_is_gone(&job_id).await?;
        }
        Ok(())
    }

    /// Reads a report that the job has already made.
    pub(crate) async fn read_report(&self, job_id: &str, index: usize) -> Result<Report, Status> {
        let in_memory = self.state.read(|cluster| Ok(report_in_memory(cluster.job(job_id)?, index))).await?;
        if let Some(report) = in_memory {
            return Ok(report);
        }
        let json = self.settings.store.reports(job_id).read(&index.to_string()).await?;
        serde_json::from_slice(&json).map_err(|_| Status::data_loss(format!("report {index} is damaged")))
    }
}

fn unarchived_reports(cluster: &Cluster) -> Vec<UnarchivedReports> {
    let mut unarchived = Vec::new();
    for (id, job) in cluster.jobs() {
        if !job.reports.is_empty() {
            let reports = job.reports.iter().cloned().collect();
            unarchived.push(UnarchivedReports { job_id: id.clone(), first_index: job.archived, reports });
        }
    }
    unarchived
}

fn report_in_memory(job: &Job, index: usize) -> Option<Report> {
    let offset = index.checked_sub(job.archived)?;
    job.reports.get(offset).cloned()
}
