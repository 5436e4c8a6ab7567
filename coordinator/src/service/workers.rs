//! What workers call.

use forage_core::job::JobSpec;
use forage_core::metrics::Outcomes;
use forage_core::task::{self, Parts, UpdateStats};
use forage_core::trajectory::Group;
use forage_proto::v1::coordinator_service_server::CoordinatorService;
use forage_proto::v1::*;
use forage_service::wire::{Wire, required};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::views::{assignment_from_wire, assignment_to_wire, role_from_wire};
use super::{Messages, Reply};
use crate::state::{Batch, Cluster, Commit, Gathered, Heartbeat, Outcome, Report, job_of_lease};
use crate::{Coordinator, Leader};

/// It goes into the journal and onto people's screens.
const LONGEST_REASON: usize = 2000;
const CHECKS_AT_ONCE: usize = 16;

fn shortened(reason: &str) -> String {
    reason.chars().take(LONGEST_REASON).collect()
}

impl Leader {
    async fn store_group(&self, job: &str, message: forage_proto::v1::Group) -> Result<Outcome, Status> {
        let (bytes, group) = (message.encode_to_vec(), Group::from_wire(message)?);
        let Outcomes { reward_mean: reward, searches_mean: searches, .. } = Outcomes::of(std::slice::from_ref(&group));
        // JSON has no infinity, so the journal could not be read back.
        if searches.is_none()
            || !reward
                .into_iter()
                .chain(group.non_personalized.as_ref().map(|answer| answer.reward))
                .all(f64::is_finite)
        {
            return Err(Status::invalid_argument("a group needs a trajectory, and finite rewards"));
        }
        let artifact = self.settings.store.groups(job).put(bytes).await?;
        self.delete_if_gone(job).await?;
        let Group { policy_version, non_personalized, .. } = group;
        Ok(Outcome::Group { group: Gathered { artifact, reward, searches }, policy_version, non_personalized })
    }

    fn require_job(&self, id: &str) -> Result<(), Status> {
        Ok(self.ledger.peek(|cluster, _| cluster.job(id).map(drop))??)
    }
}

#[tonic::async_trait]
impl CoordinatorService for Coordinator {
    type GetBatchStream = Messages<GetBatchResponse>;
    type DownloadArtifactStream = Messages<DownloadArtifactResponse>;

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let (leader, role) = (self.leader()?, role_from_wire(request.get_ref().role())?);
        let HeartbeatRequest { worker_id: worker, assignment, held, draining, .. } = request.into_inner();
        let heartbeat = Heartbeat { worker, role, assignment: assignment.map(assignment_from_wire), held, draining };
        let is_new = leader.ledger.peek(|cluster, now| cluster.hear(&heartbeat, now))?;
        let unchanged = (heartbeat.assignment.clone(), Vec::new());
        let news = leader.ledger.wait_for(|cluster, _| {
            Ok(Some(cluster.orders(&heartbeat)).filter(|orders| is_new || *orders != unchanged))
        });
        let waited = tokio::time::timeout(self.settings.heartbeat_interval(), news).await;
        let (assignment, ended) = waited.unwrap_or(Ok(unchanged))?;
        Ok(Response::new(HeartbeatResponse { assignment: assignment.map(assignment_to_wire), ended }))
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Reply<LeaveResponse> {
        self.leader()?.ledger.peek(|cluster, now| cluster.leave(&request.get_ref().worker_id, now))?;
        Ok(Response::new(LeaveResponse {}))
    }

    async fn get_job_spec(&self, request: Request<GetJobSpecRequest>) -> Reply<GetJobSpecResponse> {
        let spec =
            self.leader()?.ledger.read(|cluster| Ok(cluster.job(&request.get_ref().job_id)?.spec.clone())).await?;
        Ok(Response::new(GetJobSpecResponse { spec_json: JobSpec::clone(&spec).to_wire() }))
    }

    async fn fail_job(&self, request: Request<FailJobRequest>) -> Reply<FailJobResponse> {
        let FailJobRequest { assignment, worker_id, reason } = request.into_inner();
        let assignment = assignment_from_wire(assignment.unwrap_or_default());
        self.leader()?
            .ledger
            .change(|cluster, now| cluster.fail(&worker_id, &assignment, shortened(&reason), now))
            .await?;
        Ok(Response::new(FailJobResponse {}))
    }

    async fn lease_task(&self, request: Request<LeaseTaskRequest>) -> Reply<LeaseTaskResponse> {
        let (leader, LeaseTaskRequest { job_id, worker_id }) = (self.leader()?, request.into_inner());
        let lease = |cluster: &mut Cluster, now| {
            let record = cluster.job(&job_id)?.record.clone();
            Ok(cluster.lease(&job_id, &worker_id, now).map(|lease| (lease, record)))
        };
        let ((lease_id, task), record) = leader.ledger.wait_for(lease).await?;
        let blobs = self.settings.store.blobs(&job_id);
        let mut reading = std::pin::pin!(leader.datasets.read(&blobs, &record, task.example));
        // The actor cannot renew a lease that it has not been told of, and the store may be slow.
        let example = loop {
            let read = tokio::time::timeout(self.settings.heartbeat_interval(), &mut reading).await;
            leader.ledger.peek(|cluster, now| cluster.renew(&lease_id, now))?;
            if let Ok(example) = read {
                break example;
            }
        };
        let example = example.inspect_err(|_| {
            drop(leader.ledger.peek(|cluster, now| cluster.finish(&lease_id, Outcome::Unplayed, now)))
        })?;
        Ok(Response::new(LeaseTaskResponse { lease_id, task: Some(task.with_example(example).to_wire()) }))
    }

    async fn finish_task(&self, request: Request<FinishTaskRequest>) -> Reply<FinishTaskResponse> {
        use finish_task_request::Outcome::{Failure, Group, JobFailure};
        let (leader, FinishTaskRequest { lease_id, outcome }) = (self.leader()?, request.into_inner());
        let outcome = match outcome.ok_or_else(|| Status::invalid_argument("outcome is missing"))? {
            Group(_) if !leader.ledger.peek(|cluster, _| cluster.has_lease(&lease_id))? => Outcome::Unplayed,
            Group(message) => leader.store_group(job_of_lease(&lease_id), message).await?,
            Failure(reason) => Outcome::Failure(shortened(&reason)),
            JobFailure(reason) => Outcome::JobFailure(shortened(&reason)),
        };
        leader.ledger.change(|cluster, now| cluster.finish(&lease_id, outcome, now)).await?;
        Ok(Response::new(FinishTaskResponse {}))
    }

    async fn list_checkpoints(&self, request: Request<ListCheckpointsRequest>) -> Reply<ListCheckpointsResponse> {
        let list = |cluster: &Cluster| {
            let job = cluster.job(&request.get_ref().job_id)?;
            let checkpoints: Vec<_> = job.checkpoints.newest_first().chain(&job.record.initial).cloned().collect();
            Ok(ListCheckpointsResponse {
                checkpoints: checkpoints.to_wire(),
                reference: job.reference.clone().to_wire(),
                version: job.version(),
            })
        };
        self.leader()?.ledger.read(list).await.map(Response::new)
    }

    async fn get_batch(&self, request: Request<GetBatchRequest>) -> Reply<Self::GetBatchStream> {
        let (leader, GetBatchRequest { job_id, version }) = (self.leader()?, request.into_inner());
        let batch = |cluster: &mut Cluster, _| match cluster.job(&job_id)? {
            job if (1..=job.recipe().final_version()).contains(&version) => Ok(job.batch(version)),
            _ => Err(Status::out_of_range(format!("the job has no update {version}"))),
        };
        let groups = match leader.ledger.wait_for(batch).await? {
            Batch::Ready(groups) => groups,
            Batch::Reported(index) => match leader.report(&job_id, index).await? {
                Report::Updated { groups, .. } => groups,
                _ => return Err(Status::data_loss(format!("report {index} is not an update's"))),
            },
        };
        Ok(Response::new(
            leader.stored_groups(&job_id, groups).map_ok(|group| GetBatchResponse { group: Some(group) }).boxed(),
        ))
    }

    async fn commit_update(&self, request: Request<CommitUpdateRequest>) -> Reply<CommitUpdateResponse> {
        let (
            leader,
            CommitUpdateRequest { job_id, worker_id, weights, checkpoint, stats, weights_parts, checkpoint_parts },
        ) = (self.leader()?, request.into_inner());
        let stats: UpdateStats = required(stats, "stats")?;
        if !stats.is_finite() {
            return Err(Status::invalid_argument("stats must be finite"));
        }
        let (weights, checkpoint): (task::Weights, Option<task::Artifact>) =
            (required(weights, "weights")?, Wire::from_wire(checkpoint)?);
        let weights_parts: Vec<task::Artifact> = Wire::from_wire(weights_parts)?;
        leader.require_job(&job_id)?;
        let blobs = &self.settings.store.blobs(&job_id);
        stream::iter(weights_parts.clone().into_iter().chain([weights.artifact.clone()]).map(Ok))
            .try_for_each_concurrent(CHECKS_AT_ONCE, |artifact| async move { blobs.check(&artifact).await })
            .await?;
        let mut parts = Parts::from([(weights.artifact.sha256.clone(), weights_parts)]);
        parts.extend(
            checkpoint.as_ref().map(|state| state.sha256.clone()).zip(Some(Wire::from_wire(checkpoint_parts)?)),
        );
        parts.retain(|_, parts| !parts.is_empty());
        let commit = Commit { weights, checkpoint, parts, stats };
        leader.ledger.decide(|cluster, now| Ok(cluster.commit(&job_id, &worker_id, commit, now)?)).await?;
        Ok(Response::new(CommitUpdateResponse {}))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<UploadArtifactRequest>>,
    ) -> Reply<UploadArtifactResponse> {
        let (leader, mut messages) = (self.leader()?, request.into_inner());
        let UploadArtifactRequest { job_id, artifact, chunk } = messages.message().await?.unwrap_or_default();
        leader.require_job(&job_id)?;
        let chunks = stream::iter([Ok(chunk)]).chain(messages.map_ok(|message| message.chunk));
        self.settings.store.blobs(&job_id).put_stream(&required(artifact, "artifact")?, chunks).await?;
        leader.delete_if_gone(&job_id).await?;
        Ok(Response::new(UploadArtifactResponse {}))
    }

    async fn download_artifact(
        &self,
        request: Request<DownloadArtifactRequest>,
    ) -> Reply<Self::DownloadArtifactStream> {
        let DownloadArtifactRequest { job_id, artifact } = request.into_inner();
        self.leader()?.require_job(&job_id)?;
        let chunks = self.settings.store.blobs(&job_id).get_stream(&required(artifact, "artifact")?).await?;
        Ok(Response::new(chunks.map_ok(|chunk| DownloadArtifactResponse { chunk }).boxed()))
    }
}
