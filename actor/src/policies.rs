//! The versions of the weights that an actor holds.

use std::num::NonZeroUsize;

use forage_core::recipe::Lora;
use forage_core::task::{Artifact, Weights};
use forage_model::decoder::{Adapter, Decoder, DecoderConfig};
use forage_model::engine::Policy;
use forage_model::placement::Placement;
use forage_model::{tensors, thread};
use forage_service::artifacts::Artifacts;
use lru::LruCache;

use crate::ActorError;

/// The newest policy and the reference. A running task keeps its own version alive.
const HELD: NonZeroUsize = NonZeroUsize::new(2).unwrap();

pub(crate) struct Policies {
    artifacts: Artifacts,
    config: DecoderConfig,
    placement: Placement,
    lora: Lora,
    held: LruCache<Artifact, Policy>,
}

impl Policies {
    pub fn new(decoder: &Decoder, lora: Lora, artifacts: Artifacts) -> Self {
        Self {
            artifacts,
            config: decoder.config.clone(),
            placement: decoder.placement,
            lora,
            held: LruCache::new(HELD),
        }
    }

    pub async fn get(&mut self, weights: Option<&Weights>) -> Result<Policy, ActorError> {
        let Some(Weights { artifact, .. }) = weights else { return Ok(Policy::PRETRAINED) };
        if let Some(policy) = self.held.get(artifact) {
            return Ok(policy.clone());
        }
        let bytes = self.artifacts.download(artifact).await.map_err(ActorError::Coordinator)?;
        let (config, placement, lora) = (self.config.clone(), self.placement, self.lora.clone());
        let load = move || {
            Adapter::from_tensors(&config, placement, &lora, &tensors::from_bytes(&bytes)?)
                .map(|adapter| Policy::new(&adapter))
        };
        let policy = thread::run("weights", 1, load).await?;
        self.held.put(artifact.clone(), policy.clone());
        Ok(policy)
    }
}
