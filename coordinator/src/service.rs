//! The coordinator's gRPC methods.

use forage_core::task::{Artifact, UpdateStats, Weights};
use forage_core::trajectory::Group;
use forage_proto::v1::coordinator_service_server::{CoordinatorService, CoordinatorServiceServer};
use forage_proto::v1::finish_task_request::Outcome;
use forage_proto::v1::watch_job_response::News;
use forage_proto::v1::*;
use forage_service::LARGEST_MESSAGE;
use forage_service::artifacts::CHUNK;
use forage_service::wire::{Wire, required};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::Job;
use crate::state::{Commit, Report};

type Reply<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

impl Job {
    pub fn into_server(self) -> CoordinatorServiceServer<Self> {
        CoordinatorServiceServer::new(self).max_decoding_message_size(LARGEST_MESSAGE)
    }

    fn stored_groups(
        &self,
        artifacts: Vec<Artifact>,
    ) -> impl Stream<Item = Result<forage_proto::v1::Group, Status>> + use<> {
        let store = self.store.clone();
        stream::iter(artifacts).then(move |artifact| {
            let store = store.clone();
            async move { Message::decode(store.get(&artifact).await?).map_err(|error| Status::data_loss(error.to_string())) }
        })
    }

    /// The news of the report at `index` once it exists, or of the job's end, and whether more will follow.
    async fn news(&self, index: usize) -> Result<(Messages<News>, bool), Status> {
        let next = self.wait_for(|state| match state.reports().get(index) {
            Some(report) => Some(Ok(report.clone())),
            None => state.is_finished().then(|| Err(state.latest().cloned())),
        });
        let (groups, swapped, closing) = match next.await? {
            Ok(Report::Updated { version, groups, stats, seconds }) => {
                (groups, Vec::new(), News::Updated(Updated { version, seconds, stats: Some(stats.to_wire()) }))
            }
            Ok(Report::Evaluated { version, groups, swapped, seconds }) => {
                (groups, swapped, News::Evaluated(Evaluated { version, seconds }))
            }
            Ok(Report::SetAside { example_id, reason }) => {
                (Vec::new(), Vec::new(), News::SetAside(SetAside { example_id, reason }))
            }
            Err(policy) => (Vec::new(), Vec::new(), News::Finished(Finished { policy: policy.to_wire() })),
        };
        let more = !matches!(closing, News::Finished(_));
        let groups = self
            .stored_groups(groups)
            .map_ok(News::Group)
            .chain(self.stored_groups(swapped).map_ok(News::SwappedGroup));
        Ok((groups.chain(stream::iter([Ok(closing)])).boxed(), more))
    }
}

#[tonic::async_trait]
impl CoordinatorService for Job {
    type GetBatchStream = Messages<GetBatchResponse>;
    type DownloadArtifactStream = Messages<DownloadArtifactResponse>;
    type WatchJobStream = Messages<WatchJobResponse>;

    async fn lease_task(&self, _: Request<LeaseTaskRequest>) -> Reply<LeaseTaskResponse> {
        while !self
            .wait_for(|state| (state.is_finished() || state.has_waiting_task()).then(|| state.is_finished()))
            .await?
        {
            if let Some((id, task)) = self.decide(|state, now| (Vec::new(), state.lease(now))).await? {
                let example = self.examples.read(&task.example).map_err(|cause| Status::internal(cause.to_string()))?;
                let task = Some(task.with_example(example).to_wire());
                return Ok(Response::new(LeaseTaskResponse { lease_id: id.to_string(), task }));
            }
        }
        Ok(Response::new(LeaseTaskResponse::default()))
    }

    async fn finish_task(&self, request: Request<FinishTaskRequest>) -> Reply<FinishTaskResponse> {
        let FinishTaskRequest { lease_id, outcome } = request.into_inner();
        let id = lease_id.parse().map_err(|_| Status::invalid_argument("lease_id did not come from LeaseTask"))?;
        match outcome.ok_or_else(|| Status::invalid_argument("outcome is missing"))? {
            Outcome::Group(message) => {
                let (bytes, group) = (message.encode_to_vec(), Group::from_wire(message)?);
                let artifact = self.store.put(bytes).await?;
                self.decide(move |state, _| (state.gather(id, &group, artifact), ())).await?;
            }
            Outcome::Failure(reason) => {
                tracing::warn!("a task failed: {reason}");
                self.decide(move |state, _| (Vec::from_iter(state.fail_task(id, reason)), ())).await?;
            }
        }
        Ok(Response::new(FinishTaskResponse {}))
    }

    async fn list_checkpoints(&self, _: Request<ListCheckpointsRequest>) -> Reply<ListCheckpointsResponse> {
        Ok(Response::new(self.read(|state| ListCheckpointsResponse {
            checkpoints: state.checkpoints().to_wire(),
            reference: state.reference().cloned().to_wire(),
            initial: state.initial().cloned().to_wire(),
        })))
    }

    async fn get_batch(&self, request: Request<GetBatchRequest>) -> Reply<Self::GetBatchStream> {
        let version = request.into_inner().version;
        let never = |state: &crate::state::State| (version == 0 || state.is_finished()).then_some(None);
        let batch = self.wait_for(|state| state.batch(version).map(Some).or_else(|| never(state))).await?;
        let batch = batch.ok_or_else(|| Status::out_of_range(format!("the job has no update {version}")))?;
        Ok(Response::new(self.stored_groups(batch).map_ok(|group| GetBatchResponse { group: Some(group) }).boxed()))
    }

    async fn commit_update(&self, request: Request<CommitUpdateRequest>) -> Reply<CommitUpdateResponse> {
        let request = request.into_inner();
        let commit = Commit {
            weights: required::<Weights>(request.weights, "weights")?,
            checkpoint: Wire::from_wire(request.checkpoint)?,
            stats: required::<UpdateStats>(request.stats, "stats")?,
        };
        // JSON has no NaN, so the journal could not be read back.
        if !commit.stats.is_finite() {
            return Err(Status::invalid_argument("stats must be finite"));
        }
        for artifact in commit.checkpoint.iter().chain([&commit.weights.artifact]) {
            self.store.check(artifact).await?;
        }
        let accepted = self.decide(|state, now| {
            let event = state.commit(commit, now);
            (Vec::from_iter(event.clone()), event.is_some())
        });
        accepted
            .await?
            .then(|| Response::new(CommitUpdateResponse {}))
            .ok_or_else(|| Status::failed_precondition("that version's batch is not ready"))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<UploadArtifactRequest>>,
    ) -> Reply<UploadArtifactResponse> {
        let mut messages = request.into_inner();
        let first = messages.message().await?.unwrap_or_default();
        let chunks = stream::iter([Ok(first.chunk)]).chain(messages.map_ok(|message| message.chunk));
        self.store.put_stream(&required(first.artifact, "artifact")?, chunks).await?;
        Ok(Response::new(UploadArtifactResponse {}))
    }

    async fn download_artifact(
        &self,
        request: Request<DownloadArtifactRequest>,
    ) -> Reply<Self::DownloadArtifactStream> {
        let chunks = self.store.get_stream(&required(request.into_inner().artifact, "artifact")?, CHUNK as u64).await?;
        Ok(Response::new(chunks.map_ok(|chunk| DownloadArtifactResponse { chunk }).boxed()))
    }

    async fn watch_job(&self, _: Request<WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        let reports = stream::try_unfold((self.clone(), Some(0)), |(job, index)| async move {
            let Some(index) = index else { return Ok::<_, Status>(None) };
            let (news, more) = job.news(index).await?;
            Ok(Some((news, (job, more.then_some(index + 1)))))
        });
        Ok(Response::new(reports.try_flatten().map_ok(|news| WatchJobResponse { news: Some(news) }).boxed()))
    }
}
