//! The pretrained model that the roles of one process share.

use std::sync::Arc;

use forage_core::job::JobSpec;
use forage_core::recipe::Model;
use tokio::sync::Mutex;

use super::Decoder;
use crate::Result;
use crate::hub::ModelFolder;
use crate::placement::Placement;

/// Keeps the last one loaded, since the next job usually wants it too.
#[derive(Clone, Default)]
pub struct SharedDecoder(Arc<Mutex<Option<Loaded>>>);

struct Loaded {
    settings: Model,
    folder: ModelFolder,
    decoder: Decoder,
}

impl SharedDecoder {
    pub async fn get(&self, spec: &JobSpec) -> Result<(ModelFolder, Decoder)> {
        self.get_as(spec, spec.recipe.model.clone()).await
    }

    /// With `learner.offload`, it is on the host.
    pub async fn get_for_learner(&self, spec: &JobSpec) -> Result<(ModelFolder, Decoder)> {
        let model = spec.recipe.model.clone();
        self.get_as(spec, if spec.recipe.learner.offload { Model { device: "cpu".into(), ..model } } else { model })
            .await
    }

    async fn get_as(&self, spec: &JobSpec, model: Model) -> Result<(ModelFolder, Decoder)> {
        let folder = ModelFolder::find(&spec.recipe.model.name, spec.revision("policy")).await?;
        let settings =
            Model { revision: folder.revision.clone().unwrap_or_default(), adapter: None, threads: 0, ..model };
        let mut last = self.0.lock().await;
        // Another model is dropped first, since two may not fit.
        let loaded = match last.take().filter(|loaded| loaded.settings == settings) {
            Some(loaded) => loaded,
            None => {
                Loaded { decoder: Decoder::open(folder.clone(), Placement::of(&settings)?).await?, folder, settings }
            }
        };
        let loaded = last.insert(loaded);
        Ok((loaded.folder.clone(), loaded.decoder.share()))
    }
}
