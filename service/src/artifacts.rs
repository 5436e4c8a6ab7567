//! Moves weights, checkpoints and data in chunks and under a checksum, starting again after an outage.

use bytes::Bytes;
use forage_core::task::Artifact;
use forage_proto::v1::{DownloadArtifactRequest, UploadArtifactRequest};
use futures::{Stream, TryStreamExt};
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::client::CoordinatorClient;
use crate::retry::persist;
use crate::wire::Wire;

pub const CHUNK: usize = 1 << 20;

/// Names a stream of bytes as it passes.
#[derive(Default)]
pub struct Checksum {
    hasher: Sha256,
    pub bytes: u64,
}

impl Checksum {
    pub fn update(&mut self, chunk: &[u8]) {
        self.hasher.update(chunk);
        self.bytes += chunk.len() as u64;
    }

    pub fn finish(self) -> Artifact {
        Artifact { sha256: hex::encode(self.hasher.finalize()), bytes: self.bytes }
    }

    pub fn verify(self, expected: &Artifact) -> Result<(), Status> {
        if self.finish() == *expected { Ok(()) } else { Err(damaged(expected)) }
    }
}

pub fn damaged(artifact: &Artifact) -> Status {
    Status::data_loss(format!("artifact {} does not match its checksum", artifact.sha256))
}

/// Fails with `DATA_LOSS` unless the chunks match `artifact`.
pub async fn receive(
    chunks: impl Stream<Item = Result<Bytes, Status>>,
    artifact: &Artifact,
    mut out: impl std::io::Write,
) -> Result<(), Status> {
    let (mut chunks, mut checksum) = (std::pin::pin!(chunks), Checksum::default());
    while let Some(chunk) = chunks.try_next().await? {
        checksum.update(&chunk);
        out.write_all(&chunk)
            .map_err(|cause| Status::resource_exhausted(format!("cannot save a download: {cause}")))?;
    }
    checksum.verify(artifact)
}

/// One job's artifacts, through the coordinator.
#[derive(Clone)]
pub struct Artifacts {
    pub coordinator: CoordinatorClient,
    pub job_id: String,
}

impl Artifacts {
    /// `artifact` is [`Artifact::of`] the content.
    pub async fn upload(&self, artifact: &Artifact, content: Bytes) -> Result<(), Status> {
        let header = UploadArtifactRequest {
            job_id: self.job_id.clone(),
            artifact: Some(artifact.clone().to_wire()),
            chunk: Bytes::new(),
        };
        let chunks = content
            .chunks(CHUNK)
            .map(|chunk| UploadArtifactRequest { chunk: content.slice_ref(chunk), ..Default::default() });
        let messages: Vec<_> = [header].into_iter().chain(chunks).collect();
        persist(|| async {
            self.coordinator.clone().upload_artifact(futures::stream::iter(messages.clone())).await.map(drop)
        })
        .await
    }

    pub async fn put(&self, content: Vec<u8>) -> Result<Artifact, Status> {
        let artifact = Artifact::of(&content);
        self.upload(&artifact, content.into()).await.map(|()| artifact)
    }

    pub async fn download(&self, artifact: &Artifact) -> Result<Vec<u8>, Status> {
        self.download_into(artifact, || Ok(Vec::new())).await
    }

    /// `create` makes an empty destination for each try.
    pub async fn download_into<Out: std::io::Write>(
        &self,
        artifact: &Artifact,
        create: impl Fn() -> std::io::Result<Out>,
    ) -> Result<Out, Status> {
        persist(|| async {
            let request =
                DownloadArtifactRequest { job_id: self.job_id.clone(), artifact: Some(artifact.clone().to_wire()) };
            let (messages, mut out) = (
                self.coordinator.clone().download_artifact(request).await?.into_inner(),
                create().map_err(|cause| Status::internal(cause.to_string()))?,
            );
            receive(messages.map_ok(|message| message.chunk), artifact, &mut out).await.map(|()| out)
        })
        .await
    }
}
