//! The learner's life: restore, then fetch a batch, update and publish until the job is over.

use std::sync::Arc;

use forage_core::recipe::Recipe;
use forage_core::task::Weights;
use forage_core::trajectory::Group;
use forage_model::decoder::Decoder;
use forage_model::{ModelError, shim, tensors, thread};
use forage_proto::v1::{CommitUpdateRequest, GetBatchRequest, ListCheckpointsRequest};
use forage_service::artifacts::{download, upload};
use forage_service::client::CoordinatorClient;
use forage_service::wire::{Wire, required};
use tonic::{Code, Status};

use crate::Trainer;

#[derive(Debug, thiserror::Error)]
pub enum LearnerError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("the coordinator: {}", .0.message())]
    Coordinator(#[from] Status),
}

/// Trains to the job's last version, on a thread of its own.
pub async fn run(recipe: Arc<Recipe>, decoder: Decoder, coordinator: CoordinatorClient) -> Result<(), LearnerError> {
    let runtime = tokio::runtime::Handle::current();
    thread::run("learner", recipe.model.threads, move || {
        let trainer = Trainer::new(recipe.clone(), decoder)?;
        runtime.block_on(Worker { recipe, trainer, coordinator }.work())
    })
    .await
}

struct Worker {
    recipe: Arc<Recipe>,
    trainer: Trainer,
    coordinator: CoordinatorClient,
}

impl Worker {
    /// Updates since the checkpoint are replayed like new ones, since the coordinator keeps their groups.
    async fn work(mut self) -> Result<(), LearnerError> {
        for version in self.restore().await? + 1..=self.recipe.final_version() {
            shim::release_threads();
            let groups = self.fetch_batch(version).await?;
            let stats = self.trainer.update(version, &groups)?;

            let artifact = upload(&self.coordinator, tensors::to_bytes(self.trainer.adapter().tensors())?).await?;
            let mut checkpoint = None;
            if version % self.recipe.learner.checkpoint_every == 0 || version == self.recipe.final_version() {
                checkpoint = Some(upload(&self.coordinator, self.trainer.checkpoint()?).await?.to_wire());
            }
            let weights = Some(Weights { version, artifact }.to_wire());
            self.coordinator
                .commit_update(CommitUpdateRequest { weights, checkpoint, stats: Some(stats.to_wire()) })
                .await?;
        }
        Ok(())
    }

    /// Loads the newest checkpoint that is whole, and returns its version.
    async fn restore(&mut self) -> Result<u32, LearnerError> {
        let listed = self.coordinator.list_checkpoints(ListCheckpointsRequest {}).await?.into_inner();
        if let Some(reference) = Option::<Weights>::from_wire(listed.reference)? {
            let bytes = download(&self.coordinator, &reference.artifact).await?;
            self.trainer.load_reference(&tensors::from_bytes(&bytes)?)?;
        }
        for Weights { version, artifact } in Vec::from_wire(listed.checkpoints)? {
            match download(&self.coordinator, &artifact).await {
                Ok(bytes) => return Ok(self.trainer.load_checkpoint(&bytes).map(|()| version)?),
                Err(status) if matches!(status.code(), Code::DataLoss | Code::NotFound) => {
                    tracing::warn!("passing over the checkpoint of version {version}: {}", status.message());
                }
                Err(status) => return Err(status.into()),
            }
        }
        if let Some(initial) = Option::<Weights>::from_wire(listed.initial)? {
            self.trainer.load_weights(&tensors::from_bytes(&download(&self.coordinator, &initial.artifact).await?)?)?;
        }
        Ok(0)
    }

    async fn fetch_batch(&mut self, version: u32) -> Result<Vec<Group>, Status> {
        let mut stream = self.coordinator.get_batch(GetBatchRequest { version }).await?.into_inner();
        let mut groups = Vec::new();
        while let Some(message) = stream.message().await? {
            groups.push(required(message.group, "group")?);
        }
        Ok(groups)
    }
}
