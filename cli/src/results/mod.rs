//! Follows a job, on a cluster or in this process: announces its steps, and writes its results.

mod announcer;
mod folder;
mod lines;
pub mod read;
mod recorder;
pub mod summary;
mod tensorboard;
mod weights;

use std::time::Duration;

use forage_core::job::JobSpec;
use forage_core::trajectory::Group;
use forage_proto::v1::watch_job_response::News;
use forage_proto::v1::{Job, JobState, WatchJobRequest};
use forage_service::retry::is_outage;
use forage_service::wire::Wire;

use self::announcer::Announcer;
pub use self::folder::RunFolder;
#[cfg(feature = "engine")]
pub use self::lines::StepLine;
pub use self::recorder::History;
use self::recorder::Recorder;
use crate::cluster::{Client, call};
use crate::failure::Failure;
use crate::progress::Progress;
use crate::report;

pub struct Watch<'a> {
    pub client: &'a Client,
    pub progress: &'a Progress,
    /// As it is at the start. Its reports so far are written, but not announced.
    pub job: Job,
    pub spec: JobSpec,
    /// For the job to end, through any outage.
    pub waits: bool,
}

pub fn require_finished(job: &Job) -> Result<(), String> {
    match job.state() {
        JobState::Finished => Ok(()),
        JobState::Failed => Err(job.reason.clone()),
        _ => Err(format!("the job was {}", crate::cluster::job::state_name(job))),
    }
}

impl Watch<'_> {
    /// Returns the job as it was last seen. The folder's files are written from the start, so each line appears once.
    pub async fn run(&self, folder: Option<&RunFolder>) -> Result<(Job, History), Failure> {
        let mut recorder =
            folder.map(|folder| Recorder::start(&self.spec, folder, self.job.submitted_at)).transpose()?;
        let job = self.follow(recorder.as_mut()).await?;
        let history = recorder.map(|recorder| recorder.history).unwrap_or_default();
        if let Some(folder) = folder {
            if job.state() != JobState::Failed || !self.waits {
                self.export(&job, folder).await?;
            }
            report::write_into(folder.path())?;
        }
        self.progress.finish();
        Ok((job, history))
    }

    async fn follow(&self, mut recorder: Option<&mut Recorder<'_>>) -> Result<Job, Failure> {
        let client =
            Client { patience: if self.waits { Duration::MAX } else { self.client.patience }, ..self.client.clone() };
        let (mut announcer, with_groups) = (Announcer::new(&self.spec.recipe, self.progress), recorder.is_some());
        let first_report = if with_groups { 0 } else { self.job.report_count };
        let mut request =
            WatchJobRequest { job_id: self.job.id.clone(), first_report, with_groups, no_wait: !self.waits };
        loop {
            let (mut stream, mut groups, mut swapped) =
                (call!(client, watch_job, request.clone()).await?, Vec::new(), Vec::new());
            loop {
                match stream.message().await.map(|message| message.map(|message| message.news)) {
                    Ok(Some(Some(News::Group(group)))) => groups.push(Group::from_wire(group)?),
                    Ok(Some(Some(News::SwappedGroup(group)))) => swapped.push(Group::from_wire(group)?),
                    Ok(Some(Some(News::Job(job)))) if !self.waits || has_ended(&job) => return Ok(job),
                    Ok(Some(Some(job @ News::Job(_)))) => announcer.announce(&job),
                    Ok(Some(Some(report))) => {
                        let (groups, swapped) = (std::mem::take(&mut groups), std::mem::take(&mut swapped));
                        recorder
                            .iter_mut()
                            .try_for_each(|recorder| recorder.record(report.clone(), &groups, &swapped))?;
                        if self.waits && request.first_report >= self.job.report_count {
                            announcer.announce(&report);
                        }
                        request.first_report += 1;
                    }
                    Ok(Some(None)) => {}
                    Err(status) if !is_outage(&status) => return Err(status.into()),
                    Err(_) | Ok(None) => break tokio::time::sleep(Duration::from_millis(200)).await,
                }
            }
        }
    }
}

fn has_ended(job: &Job) -> bool {
    matches!(job.state(), JobState::Finished | JobState::Failed | JobState::Cancelled)
}
