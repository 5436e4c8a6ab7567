//! A learner's weights and checkpoints in the artifact store: single files under LoRA, and bundles otherwise.

use forage_core::recipe::{Dtype, Recipe};
use forage_core::task::Artifact;
use forage_model::decoder::settings_files;
use forage_model::tensors::{self, NamedTensors, Shards, Source};
use forage_service::artifacts::Artifacts;
use forage_service::bundle::{Mirror, Publisher, Spool};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::team::Team;
use crate::worker::LearnerError;

pub(crate) struct Storage {
    artifacts: Artifacts,
    dtype: Dtype,
    /// `None` under LoRA.
    publisher: Option<Publisher>,
    /// The checkpoint that is on its way.
    upload: Option<AbortOnDropHandle<Result<(), Status>>>,
}

pub(crate) struct Stored {
    pub artifact: Artifact,
    pub parts: Vec<Artifact>,
}

pub(crate) struct Published {
    pub stored: Stored,
    pub bytes: u64,
    /// For an actor that has the version before.
    pub sync_bytes: u64,
}

impl Storage {
    pub fn new(artifacts: Artifacts, recipe: &Recipe) -> Self {
        let dtype = recipe.model.dtype;
        // An update changes every f32 value.
        let publisher = recipe.tunes_fully().then(|| Publisher::new(artifacts.clone(), dtype == Dtype::Bf16));
        Self { artifacts, dtype, publisher, upload: None }
    }

    pub async fn open(&self, artifact: &Artifact) -> Result<Box<dyn Source>, LearnerError> {
        if self.publisher.is_none() {
            return Ok(Box::new(tensors::from_bytes(&self.artifacts.download(artifact).await?)?));
        }
        let mut mirror = Mirror::default();
        mirror.sync(&self.artifacts, artifact).await?;
        Ok(Box::new(Shards::of_files(artifact.sha256.as_ref(), mirror.tensor_files()?)?))
    }

    /// Call unless the last weights published are the job's newest, since their files may be deleted otherwise.
    pub fn break_chain(&mut self) {
        self.publisher.iter_mut().for_each(Publisher::forget);
    }

    /// With `whole`, they can be read without any patch.
    pub async fn put_weights(&mut self, team: &Team, whole: bool) -> Result<Published, LearnerError> {
        let policy = team.trainer.policy();
        let Some(publisher) = &mut self.publisher else {
            let artifact = self.artifacts.put(tensors::to_bytes(&policy.weights())?).await?;
            return Ok(Published {
                bytes: artifact.bytes,
                sync_bytes: artifact.bytes,
                stored: Stored { artifact, parts: Vec::new() },
            });
        };
        let (decoder, mut sync_bytes) = (&policy.body.decoder, 0);
        for file in
            settings_files(&team.base, &decoder.config, self.dtype)?.into_iter().map(Ok).chain(decoder.weight_files())
        {
            let (name, content) = file?;
            sync_bytes += publisher.put(&name, content, whole).await?;
        }
        let listing = publisher.listing();
        let artifact = self.artifacts.put(listing.to_bytes()).await?;
        Ok(Published {
            bytes: listing.bytes(),
            sync_bytes: sync_bytes + artifact.bytes,
            stored: Stored { artifact, parts: listing.parts() },
        })
    }

    /// The checkpoint is named at once, and uploaded in the background.
    pub async fn put_checkpoint(&mut self, team: &Team) -> Result<Stored, LearnerError> {
        self.finish_upload().await?;
        let (mut spool, mut small, mut outcome, mut count) = (Spool::default(), NamedTensors::new(), Ok(()), 0);
        // The other ranks expect every part to be gathered, even after a failure here.
        team.save(|tensors| match self.publisher {
            None => small.extend(tensors),
            Some(_) if outcome.is_err() => {}
            Some(_) => {
                count += 1;
                let bytes = tensors::to_bytes(&tensors).map_err(LearnerError::from);
                outcome = bytes.and_then(|bytes| Ok(spool.put(format!("state-{count:05}.safetensors"), &bytes)?));
            }
        });
        let listing = outcome.map(|()| spool.listing())?;
        let bytes = if self.publisher.is_some() { listing.to_bytes() } else { tensors::to_bytes(&small)? };
        let (stored, artifacts) =
            (Stored { artifact: Artifact::of(&bytes), parts: listing.parts() }, self.artifacts.clone());
        let artifact = stored.artifact.clone();
        let upload = async move {
            spool.upload(&artifacts).await?;
            artifacts.upload(&artifact, bytes.into()).await
        };
        self.upload = Some(AbortOnDropHandle::new(tokio::spawn(upload)));
        Ok(stored)
    }

    pub async fn finish_upload(&mut self) -> Result<(), LearnerError> {
        match self.upload.take() {
            Some(upload) => Ok(upload.await??),
            None => Ok(()),
        }
    }
}
