//! Functions that the first release had, kept for compatibility. Forage itself no longer calls them.

use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;

use crate::Result;
use crate::decoder::{Decoder, SharedDecoder};
use crate::engine::{Engine, EngineSettings};
use crate::hub::ModelFolder;
use crate::placement::Placement;

impl Engine {
    /// An engine with the actor's batch size. New code calls [`Engine::start`].
    pub fn for_recipe(recipe: &Recipe, decoder: Decoder, kv_cache_mb: usize) -> Result<Self> {
        let settings = EngineSettings::within(&decoder, kv_cache_mb, recipe.actor.batch_tokens, recipe.model.threads);
        Self::start(decoder, settings)
    }
}

impl SharedDecoder {
    /// New code calls [`SharedDecoder::get_on`].
    pub async fn get_for_learner(&self, spec: &JobSpec) -> Result<(ModelFolder, Decoder)> {
        self.get_on(spec, spec.recipe.learner_base_device()).await
    }
}

impl Placement {
    /// An old name, kept for compatibility. New code calls [`Placement::uses_cpu_kernel`].
    pub fn uses_kernel(self) -> bool {
        self.uses_cpu_kernel()
    }
}
