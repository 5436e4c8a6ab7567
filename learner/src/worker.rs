//! The learner's life: take on a job, restore, and then fetch a batch, update and publish until told to stop.

use forage_core::task::{Artifact, Checkpoint, UpdateStats, Weights};
use forage_core::trajectory::Group;
use forage_model::decoder::SharedDecoder;
use forage_model::{ModelError, shim, tensors, thread};
use forage_proto::v1::{CommitUpdateRequest, GetBatchRequest, ListCheckpointsRequest};
use forage_service::member::{Duty, Member};
use forage_service::retry::persist;
use forage_service::wire::{Wire, required};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};

use crate::Trainer;

#[derive(Debug, thiserror::Error)]
enum LearnerError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("the coordinator: {}", .0.message())]
    Coordinator(#[from] Status),
    #[error("a checkpoint's upload crashed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// Works until the member drains.
pub async fn run(member: &Member, decoder: SharedDecoder) {
    let serve = |duty| async {
        match train(member.clone(), &decoder, duty).await {
            Err(LearnerError::Coordinator(status)) if status.code() == Code::Aborted => Ok(()),
            outcome => outcome.map_err(|error| format!("the learner: {error}")),
        }
    };
    member.serve_jobs(serve).await;
}

async fn train(member: Member, decoder: &SharedDecoder, duty: Duty) -> Result<(), LearnerError> {
    let (runtime, (_, decoder)) = (tokio::runtime::Handle::current(), decoder.get(&duty.spec).await?);
    thread::run("learner", duty.spec.recipe.model.threads, move || {
        let trainer = Trainer::new(duty.spec.recipe.clone().into(), decoder)?;
        runtime.block_on(Shift { member, duty, trainer, version: 0, saved: 0, upload: None }.work())
    })
    .await
}

/// A learner's time on one job.
struct Shift {
    member: Member,
    duty: Duty,
    trainer: Trainer,
    /// That of the trainer's weights, and that of its last checkpoint.
    version: u32,
    saved: u32,
    /// The checkpoint that is on its way to the store.
    upload: Option<AbortOnDropHandle<Result<(), Status>>>,
}

impl Shift {
    /// Updates since the checkpoint are replayed like new ones, since the coordinator keeps their groups.
    async fn work(mut self) -> Result<(), LearnerError> {
        let (recipe, stop) = (self.duty.spec.recipe.clone(), self.duty.stop.clone());
        let Some(restored) = stop.run_until_cancelled(self.restore()).await else { return Ok(()) };
        let (committed, passed_over) = restored?;
        // A replay on a GPU need not give the same bits, so the actors must get this learner's own.
        if self.version == committed && committed > 0 {
            self.publish(UpdateStats::default(), false).await?;
        }
        while self.version < recipe.final_version() {
            shim::release_threads();
            let Some(groups) = stop.run_until_cancelled(self.fetch_batch(self.version + 1)).await else { break };
            let stats = self.trainer.update(self.version + 1, &groups?)?;
            self.version += 1;
            let mends = passed_over.contains(&self.version);
            if self.version >= committed || mends || self.version == recipe.warm_start.steps {
                self.publish(stats, mends || recipe.checkpoints_at(self.version)).await?;
            }
        }
        if self.version > self.saved && self.version >= committed {
            self.publish(UpdateStats::default(), true).await?;
        }
        self.finish_upload().await
    }

    /// Loads the newest checkpoint that is whole. Returns the job's version, and those of the checkpoints that were not.
    async fn restore(&mut self) -> Result<(u32, Vec<u32>), LearnerError> {
        let (request, artifacts) = (ListCheckpointsRequest { job_id: self.duty.job_id.clone() }, &self.duty.artifacts);
        let listed = persist(|| async { self.member.coordinator.clone().list_checkpoints(request.clone()).await })
            .await?
            .into_inner();
        if let Some(reference) = Option::<Weights>::from_wire(listed.reference)? {
            self.trainer.load_reference(&tensors::from_bytes(&artifacts.download(&reference.artifact).await?)?)?;
        }
        let mut passed_over = Vec::new();
        for Checkpoint { weights: Weights { version, artifact }, state } in Vec::from_wire(listed.checkpoints)? {
            match (artifacts.download(state.as_ref().unwrap_or(&artifact)).await, state) {
                (Ok(bytes), Some(_)) => self.trainer.load_checkpoint(&bytes)?,
                (Ok(bytes), None) => self.trainer.load_weights(&tensors::from_bytes(&bytes)?)?,
                (Err(status), _) if version > 0 && matches!(status.code(), Code::DataLoss | Code::NotFound) => {
                    tracing::warn!("passing over the checkpoint of version {version}: {}", status.message());
                    passed_over.push(version);
                    continue;
                }
                (Err(status), _) => return Err(status.into()),
            }
            (self.version, self.saved) = (version, version);
            break;
        }
        Ok((listed.version, passed_over))
    }

    async fn fetch_batch(&self, version: u32) -> Result<Vec<Group>, Status> {
        persist(|| async {
            let request = GetBatchRequest { job_id: self.duty.job_id.clone(), version };
            let (mut stream, mut groups) =
                (self.member.coordinator.clone().get_batch(request).await?.into_inner(), Vec::new());
            while let Some(message) = stream.message().await? {
                groups.push(required(message.group, "group")?);
            }
            Ok(groups)
        })
        .await
    }

    /// A checkpoint is named at once and uploaded in the background, except the last, which a finished job must have.
    async fn publish(&mut self, stats: UpdateStats, with_checkpoint: bool) -> Result<(), LearnerError> {
        let bytes = tensors::to_bytes(self.trainer.adapter().tensors())?;
        let (weights, mut checkpoint) = (Weights { version: self.version, artifact: Artifact::of(&bytes) }, None);
        self.duty.artifacts.upload(&weights.artifact, bytes.into()).await?;
        if with_checkpoint {
            self.finish_upload().await?;
            let (bytes, artifacts) = (self.trainer.checkpoint()?, self.duty.artifacts.clone());
            let artifact = checkpoint.insert(Artifact::of(&bytes)).clone();
            self.upload =
                Some(AbortOnDropHandle::new(tokio::spawn(
                    async move { artifacts.upload(&artifact, bytes.into()).await },
                )));
            self.saved = self.version;
        }
        if self.version == self.duty.spec.recipe.final_version() {
            self.finish_upload().await?;
        }
        let request = CommitUpdateRequest {
            job_id: self.duty.job_id.clone(),
            worker_id: self.member.id.clone(),
            weights: Some(weights.to_wire()),
            checkpoint: checkpoint.to_wire(),
            stats: Some(stats.to_wire()),
        };
        persist(|| async { self.member.coordinator.clone().commit_update(request.clone()).await }).await?;
        Ok(())
    }

    async fn finish_upload(&mut self) -> Result<(), LearnerError> {
        match self.upload.take() {
            Some(upload) => Ok(upload.await??),
            None => Ok(()),
        }
    }
}
