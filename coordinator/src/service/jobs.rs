//! What researchers and admins call.

use std::cmp::Reverse;

use forage_core::job::JobSpec;
use forage_core::task::Artifact;
use forage_proto::v1::job_service_server::JobService;
use forage_proto::v1::*;
use forage_service::auth::Caller;
use forage_service::wire::{Wire, required};
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Code, Request, Response, Status, Streaming};

use super::watch::Watcher;
use super::{Messages, Reply, views, visible};
use crate::Coordinator;
use crate::state::{Cluster, Hold};

const LARGEST_PAGE: usize = 200;

impl Coordinator {
    /// Holds one of the caller's jobs, or with `None` resumes it.
    async fn control(&self, caller: &Caller, id: &str, hold: Option<Hold>) -> Result<Option<Job>, Status> {
        let control = |cluster: &mut Cluster, now| {
            visible(cluster, caller, id)?;
            match hold {
                Some(hold) => cluster.hold(id, hold, now)?,
                None => cluster.resume(id, now)?,
            }
            Ok(cluster.job(id).ok().map(|job| views::job(cluster, id, job)))
        };
        self.leader()?.ledger.decide(control).await
    }

    async fn describe(&self, caller: &Caller, id: &str) -> Result<(Job, JobSpec), Status> {
        let look = |cluster: &Cluster| {
            visible(cluster, caller, id).map(|job| (views::job(cluster, id, job), job.spec.clone()))
        };
        self.leader()?.ledger.read(look).await.map(|(job, spec)| (job, JobSpec::clone(&spec)))
    }
}

#[tonic::async_trait]
impl JobService for Coordinator {
    type WatchJobStream = Messages<WatchJobResponse>;
    type DownloadWeightsStream = Messages<DownloadWeightsResponse>;

    async fn find_data(&self, request: Request<FindDataRequest>) -> Reply<FindDataResponse> {
        self.leader()?;
        let uploads = self.settings.store.uploads(&Caller::of(&request)?.name);
        match uploads.check(&required(request.into_inner().artifact, "artifact")?).await {
            Err(status) if !matches!(status.code(), Code::NotFound | Code::DataLoss) => Err(status),
            checked => Ok(Response::new(FindDataResponse { found: checked.is_ok() })),
        }
    }

    async fn upload_data(&self, request: Request<Streaming<UploadDataRequest>>) -> Reply<UploadDataResponse> {
        self.leader()?;
        let (uploads, mut messages) = (self.settings.store.uploads(&Caller::of(&request)?.name), request.into_inner());
        let UploadDataRequest { artifact, chunk } = messages.message().await?.unwrap_or_default();
        let (artifact, largest): (Artifact, _) = (required(artifact, "artifact")?, self.settings.largest_upload);
        if artifact.bytes > largest {
            return Err(Status::invalid_argument(format!("an upload is limited to {} MB", largest / 1_000_000)));
        }
        uploads
            .put_stream(&artifact, stream::iter([Ok(chunk)]).chain(messages.map_ok(|message| message.chunk)))
            .await?;
        Ok(Response::new(UploadDataResponse {}))
    }

    async fn submit_job(&self, request: Request<SubmitJobRequest>) -> Reply<SubmitJobResponse> {
        let (caller, leader) = (Caller::of(&request)?, self.leader()?);
        let submitter = caller.clone();
        // It runs to its end even if the caller leaves, so that no data is stored for a job that is not there.
        let submitted = tokio::spawn(async move { leader.submit(&submitter, request.into_inner()).await }).await;
        let (job, spec) =
            self.describe(&caller, &submitted.map_err(|_| Status::internal("the submission crashed"))??).await?;
        Ok(Response::new(SubmitJobResponse { job: Some(job), notices: spec.notices }))
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<GetJobResponse> {
        let (job, spec) = self.describe(&Caller::of(&request)?, &request.get_ref().job_id).await?;
        Ok(Response::new(GetJobResponse { job: Some(job), spec_json: spec.to_wire() }))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let (caller, ListJobsRequest { page_size, page_token }) = (Caller::of(&request)?, request.into_inner());
        let size = Some(page_size as usize).filter(|size| (1..=LARGEST_PAGE).contains(size)).unwrap_or(LARGEST_PAGE);
        let before = if page_token.is_empty() { Ok(u64::MAX) } else { page_token.parse() };
        let before = before.map_err(|_| Status::invalid_argument("page_token did not come from ListJobs"))?;
        let page = |cluster: &Cluster| {
            let mut jobs: Vec<_> =
                cluster.jobs().filter(|(_, job)| caller.may_see(&job.record.owner) && job.number < before).collect();
            jobs.sort_by_key(|(_, job)| Reverse(job.number));
            let next_page_token = if jobs.len() > size { jobs[size - 1].1.number.to_string() } else { String::new() };
            ListJobsResponse {
                jobs: jobs.into_iter().take(size).map(|(id, job)| views::job(cluster, id, job)).collect(),
                next_page_token,
            }
        };
        self.leader()?.read(page).await.map(Response::new)
    }

    async fn watch_job(&self, request: Request<WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        let news = Watcher::stream(self.leader()?, Caller::of(&request)?, request.into_inner()).await?;
        Ok(Response::new(news.map_ok(|news| WatchJobResponse { news: Some(news) }).boxed()))
    }

    async fn download_weights(&self, request: Request<DownloadWeightsRequest>) -> Reply<Self::DownloadWeightsStream> {
        let (caller, DownloadWeightsRequest { job_id, artifact }) = (Caller::of(&request)?, request.into_inner());
        self.leader()?.ledger.read(|cluster| visible(cluster, &caller, &job_id).map(drop)).await?;
        let chunks = self.settings.store.blobs(&job_id).get_stream(&required(artifact, "artifact")?).await?;
        Ok(Response::new(chunks.map_ok(|chunk| DownloadWeightsResponse { chunk }).boxed()))
    }

    async fn pause_job(&self, request: Request<PauseJobRequest>) -> Reply<PauseJobResponse> {
        let job = self.control(&Caller::of(&request)?, &request.get_ref().job_id, Some(Hold::Paused)).await?;
        Ok(Response::new(PauseJobResponse { job }))
    }

    async fn resume_job(&self, request: Request<ResumeJobRequest>) -> Reply<ResumeJobResponse> {
        let job = self.control(&Caller::of(&request)?, &request.get_ref().job_id, None).await?;
        Ok(Response::new(ResumeJobResponse { job }))
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Reply<CancelJobResponse> {
        let job = self.control(&Caller::of(&request)?, &request.get_ref().job_id, Some(Hold::Cancelled)).await?;
        Ok(Response::new(CancelJobResponse { job }))
    }

    /// If this fails half way, the janitor finishes it.
    async fn delete_job(&self, request: Request<DeleteJobRequest>) -> Reply<DeleteJobResponse> {
        let id = &request.get_ref().job_id;
        self.control(&Caller::of(&request)?, id, Some(Hold::Deleted)).await?;
        if let Err(status) = self.leader()?.purge(id).await {
            tracing::warn!("job {id} is not wholly deleted yet: {}", status.message());
        }
        Ok(Response::new(DeleteJobResponse {}))
    }

    async fn get_cluster(&self, request: Request<GetClusterRequest>) -> Reply<GetClusterResponse> {
        let caller = Caller::of(&request)?;
        self.leader()?.read(|cluster| views::cluster(cluster, &self.name, &caller)).await.map(Response::new)
    }
}
