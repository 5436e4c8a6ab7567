//! The versions of the weights that an actor holds, beside the pretrained model.
//!
//! Adapters are small, so a running task keeps its own. Whole models are not: the actor lets the tasks on its one
//! policy end before it loads the next, and downloads that one meanwhile.

use std::sync::Arc;
use std::time::Instant;

use forage_core::recipe::{Lora, Recipe};
use forage_core::task::{Artifact, Task, Weights};
use forage_model::decoder::{Adapter, Decoder, DecoderConfig};
use forage_model::engine::Policy;
use forage_model::placement::Placement;
use forage_model::tensors::{self, Shards};
use forage_model::{ModelError, thread};
use forage_service::artifacts::Artifacts;
use forage_service::bundle::Mirror;
use forage_service::metrics::weights_synced;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tracing::{Instrument, Level};

use crate::ActorError;

pub(crate) struct Policies {
    artifacts: Artifacts,
    config: DecoderConfig,
    placement: Placement,
    /// `None` under full fine-tuning.
    lora: Option<Lora>,
    mirror: Mirror,
    /// The reference, and the policy.
    held: [Option<(Artifact, Policy)>; 2],
    users: Arc<RwLock<()>>,
}

/// A task's weights. No whole model is swapped while it lives.
pub(crate) struct Loan {
    pub policy: Policy,
    pub reference: Policy,
    _using: OwnedRwLockReadGuard<()>,
}

impl Policies {
    pub fn new(decoder: &Decoder, recipe: &Recipe, artifacts: Artifacts) -> Self {
        Self {
            artifacts,
            config: decoder.config.clone(),
            placement: decoder.placement,
            lora: (!recipe.tunes_fully()).then(|| recipe.lora.clone()),
            mirror: Mirror::default(),
            held: [None, None],
            users: Arc::default(),
        }
    }

    pub async fn lend(&mut self, task: &Task) -> Result<Loan, ActorError> {
        let (reference, policy) =
            (self.get(0, task.reference.as_ref()).await?, self.get(1, task.policy.as_ref()).await?);
        Ok(Loan { policy, reference, _using: self.users.clone().read_owned().await })
    }

    async fn get(&mut self, place: usize, weights: Option<&Weights>) -> Result<Policy, ActorError> {
        let Some(Weights { artifact, version }) = weights else { return Ok(Policy::PRETRAINED) };
        let policy = match self.held.iter().flatten().find(|(held, _)| held == artifact) {
            Some((_, policy)) => policy.clone(),
            None => self.load(place, artifact).instrument(tracing::info_span!("load_weights", version)).await?,
        };
        let policy = policy.with_version(*version);
        self.held[place] = Some((artifact.clone(), policy.clone()));
        Ok(policy)
    }

    async fn load(&mut self, place: usize, artifact: &Artifact) -> Result<Policy, ActorError> {
        let (started, config, placement) = (Instant::now(), self.config.clone(), self.placement);
        let Some(lora) = self.lora.clone() else { return self.swap(place, artifact).await };
        let bytes = self.artifacts.download(artifact).await.map_err(ActorError::Coordinator)?;
        let read = move || Adapter::from_tensors(&config, placement, &lora, &tensors::from_bytes(&bytes)?);
        let policy = thread::run("weights", 1, move || read().map(|adapter| Policy::new(&adapter))).await?;
        weights_synced(started.elapsed(), artifact.bytes);
        Ok(policy)
    }

    async fn swap(&mut self, place: usize, listing: &Artifact) -> Result<Policy, ActorError> {
        let (started, config, placement) = (Instant::now(), self.config.clone(), self.placement);
        let bytes = self.mirror.sync(&self.artifacts, listing).await.map_err(ActorError::Coordinator)?;
        let shards =
            Shards::of_files(listing.sha256.as_ref(), self.mirror.tensor_files().map_err(ActorError::Coordinator)?)?;
        let (downloading, _alone) = (started.elapsed(), self.users.write().await);
        // Writing over the old model keeps the engine's CUDA graphs valid. It cannot be had if it is the reference too.
        let old_decoder = self.held[place].take().and_then(|(_, policy)| policy.into_decoder());
        let (started, checks) = (Instant::now(), tracing::event_enabled!(Level::DEBUG));
        let read = move || {
            let decoder = match old_decoder {
                Some(decoder) => decoder.reload(&shards)?,
                None => Decoder::read(config, &shards, placement)?,
            };
            let files = decoder.weight_files().take(if checks { usize::MAX } else { 0 });
            let checksums = files.map(|file| file.map(|(name, bytes)| (name, Artifact::of(&bytes))));
            Ok::<_, ModelError>((checksums.collect::<Result<Vec<_>, _>>()?, Policy::whole(decoder)))
        };
        let (checksums, policy) = thread::run("weights", 0, read).await?;
        if let Some((name, _)) = checksums.iter().find(|(name, own)| self.mirror.content(name) != Some(own)) {
            return Err(
                ModelError::Failed(format!("the weights on the device differ from those published in {name}")).into()
            );
        }
        tracing::debug!("the weights on the device equal those published, in all {} files", checksums.len());
        weights_synced(downloading + started.elapsed(), bytes);
        Ok(policy)
    }
}
