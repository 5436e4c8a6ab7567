//! The learner's life: take on a job, restore, and then fetch a batch, update and publish until told to stop.

use std::time::Instant;

use forage_core::task::{Checkpoint, UpdateStats, Weights};
use forage_core::trajectory::Group;
use forage_model::decoder::SharedDecoder;
use forage_model::ranks::Ranks;
use forage_model::{ModelError, shim, thread};
use forage_proto::v1::{CommitUpdateRequest, GetBatchRequest, ListCheckpointsRequest};
use forage_service::member::{Duty, Member};
use forage_service::metrics::{Busy, weights_synced};
use forage_service::retry::persist;
use forage_service::telemetry;
use forage_service::wire::{Wire, required};
use tonic::{Code, Status};
use tracing::Instrument;

use crate::metrics;
use crate::storage::{Published, Storage};
use crate::team::{Load, Team};

#[derive(Debug, thiserror::Error)]
pub(crate) enum LearnerError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("{}", .0.message())]
    Transfer(#[from] Status),
    #[error("a checkpoint's upload crashed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// Works until the member drains. The other ranks must be in [`crate::follow`].
pub async fn run(member: &Member, decoder: SharedDecoder, ranks: Ranks) {
    let serve = |duty| async {
        match train(member.clone(), decoder.clone(), ranks.clone(), duty).await {
            Err(LearnerError::Transfer(status)) if status.code() == Code::Aborted => Ok(()),
            outcome => outcome.map_err(|error| format!("the learner: {error}")),
        }
    };
    member.serve_jobs(serve).await;
}

async fn train(member: Member, decoder: SharedDecoder, ranks: Ranks, duty: Duty) -> Result<(), LearnerError> {
    let (runtime, threads) = (tokio::runtime::Handle::current(), duty.spec.recipe.model.threads);
    let work = move || {
        runtime.block_on(async {
            let team = Team::start(&ranks, &decoder, &duty.spec).await?;
            let storage = Storage::new(duty.artifacts.clone(), &duty.spec.recipe);
            Shift { member, duty, team, storage, version: 0, saved: 0 }.work().await
        })
    };
    thread::run("learner", threads, work).await
}

/// A learner's time on one job.
struct Shift {
    member: Member,
    duty: Duty,
    team: Team,
    storage: Storage,
    /// That of the trainer's weights, and that of its last checkpoint.
    version: u32,
    saved: u32,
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
            self.version += 1;
            let span = tracing::info_span!("step", job_id = self.duty.job_id, version = self.version);
            self.step(&groups?, committed, passed_over.contains(&self.version)).instrument(span).await?;
        }
        if self.version > self.saved && self.version >= committed {
            self.publish(UpdateStats::default(), true).await?;
        }
        self.storage.finish_upload().await
    }

    /// Makes `self.version`. With `mends`, its checkpoint was found damaged.
    async fn step(&mut self, groups: &[Group], committed: u32, mends: bool) -> Result<(), LearnerError> {
        let (_busy, spec, version) = (Busy::start(), self.duty.spec.clone(), self.version);
        groups.iter().for_each(|group| telemetry::link(&tracing::Span::current(), &group.trace_parent));
        let stats = tracing::info_span!("update").in_scope(|| self.team.update(version, groups))?;
        if version <= committed {
            self.storage.break_chain();
        } else {
            metrics::report(&self.duty.job_id, &spec.recipe, version, groups, &stats);
        }
        if version >= committed || mends || version == spec.recipe.warm_start.steps {
            let with_checkpoint = mends || spec.recipe.checkpoints_at(version);
            self.publish(stats, with_checkpoint).instrument(tracing::info_span!("publish")).await?;
        }
        Ok(())
    }

    /// Loads the newest checkpoint that is whole. Returns the job's version, and those of the checkpoints that were not.
    async fn restore(&mut self) -> Result<(u32, Vec<u32>), LearnerError> {
        let request = ListCheckpointsRequest { job_id: self.duty.job_id.clone() };
        let listed = persist(|| async { self.member.coordinator.clone().list_checkpoints(request.clone()).await })
            .await?
            .into_inner();
        if let Some(reference) = Option::<Weights>::from_wire(listed.reference)? {
            self.team.load(Load::Reference, &*self.storage.open(&reference.artifact).await?)?;
        }
        let mut passed_over = Vec::new();
        for Checkpoint { weights: Weights { version, artifact }, state } in Vec::from_wire(listed.checkpoints)? {
            match self.storage.open(state.as_ref().unwrap_or(&artifact)).await {
                Ok(source) => self.team.load(state.map_or(Load::Weights, |_| Load::Checkpoint), &*source)?,
                Err(LearnerError::Transfer(status))
                    if version > 0 && matches!(status.code(), Code::DataLoss | Code::NotFound) =>
                {
                    tracing::warn!("passing over the checkpoint of version {version}: {}", status.message());
                    passed_over.push(version);
                    continue;
                }
                Err(error) => return Err(error),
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

    /// The commit does not wait for a checkpoint's upload, except for the last, which a finished job must have.
    async fn publish(&mut self, stats: UpdateStats, with_checkpoint: bool) -> Result<(), LearnerError> {
        let started = Instant::now();
        let Published { stored, bytes: weights_bytes, sync_bytes } =
            self.storage.put_weights(&self.team, with_checkpoint).await?;
        weights_synced(started.elapsed(), sync_bytes);
        let stats =
            UpdateStats { publish_seconds: started.elapsed().as_secs_f64(), weights_bytes, sync_bytes, ..stats };
        let mut request = CommitUpdateRequest {
            job_id: self.duty.job_id.clone(),
            worker_id: self.member.id.clone(),
            weights: Some(Weights { version: self.version, artifact: stored.artifact }.to_wire()),
            weights_parts: stored.parts.to_wire(),
            stats: Some(stats.to_wire()),
            ..CommitUpdateRequest::default()
        };
        if with_checkpoint {
            let stored = self.storage.put_checkpoint(&self.team).await?;
            (request.checkpoint, request.checkpoint_parts) = (Some(stored.artifact.to_wire()), stored.parts.to_wire());
            self.saved = self.version;
        }
        if self.version == self.duty.spec.recipe.final_version() {
            self.storage.finish_upload().await?;
        }
        persist(|| async { self.member.coordinator.clone().commit_update(request.clone()).await }).await?;
        Ok(())
    }
}
