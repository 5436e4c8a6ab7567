//! Follows a job, on a cluster or in this process: announces its steps, and writes its results.

use std::path::{Path, PathBuf};
use std::time::Duration;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_core::job::JobSpec;
use forage_core::trajectory::Group;
use forage_proto::v1::watch_job_response::News;
use forage_proto::v1::{GetJobRequest, Job, JobState, WatchJobRequest};
use forage_results::{History, Recorder, RunFolder, report};
use forage_service::retry::is_outage;
use forage_service::wire::Wire;

use crate::announcer::Announcer;
use crate::client::{Client, call};
use crate::state::{has_ended, require_finished};
use crate::weights::Downloader;

pub struct Watch<'a> {
    pub client: &'a Client,
    pub progress: &'a Progress,
    /// As it is at the start. Its reports so far are written, but not announced.
    pub job: Job,
    pub spec: JobSpec,
    /// For the job to end, through any outage.
    pub waits: bool,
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
                let downloader = Downloader { client: self.client, job_id: &self.job.id, spec: &self.spec };
                downloader.export(&job, folder).await?;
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

async fn start_watch<'a>(client: &'a Client, id: &str, progress: &'a Progress) -> Result<Watch<'a>, Failure> {
    let found = call!(client, get_job, GetJobRequest { job_id: id.to_owned() }).await?;
    Ok(Watch {
        client,
        progress,
        job: found.job.unwrap_or_default(),
        spec: JobSpec::from_wire(found.spec_json)?,
        waits: true,
    })
}

/// Fails unless the job finishes.
pub async fn follow(client: &Client, id: &str, out: Option<&Path>, progress: &Progress) -> Result<History, Failure> {
    let watch = start_watch(client, id, progress).await?;
    let folder = out.map(|out| RunFolder::claim_for_job(out, id)).transpose()?;
    let (job, history) = watch.run(folder.as_ref()).await?;
    require_finished(&job).map_err(|cause| match job.state() {
        JobState::Failed => Failure::run(format!("{cause}\nOnce that is mended, run: forage job resume {id}")),
        _ => Failure::run(cause),
    })?;
    Ok(history)
}

/// A job as it was when its results were pulled.
pub struct Pulled {
    pub job: Job,
    pub history: History,
    /// The folder that the results were written to.
    pub out: PathBuf,
}

/// Writes a job's results so far to `out`, or else to `runs/` and the job's id.
pub async fn pull(client: &Client, id: &str, out: Option<PathBuf>, progress: &Progress) -> Result<Pulled, Failure> {
    let watch = Watch { waits: false, ..start_watch(client, id, progress).await? };
    let out = out.unwrap_or_else(|| Path::new("runs").join(&watch.job.id));
    let (job, history) = watch.run(Some(&RunFolder::claim_for_job(&out, id)?)).await?;
    Ok(Pulled { job, history, out })
}
