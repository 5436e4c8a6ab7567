//! Uploads and downloads single artifacts. A transfer goes in chunks, is checksummed, and restarts after an outage.

use std::io::{self, Write};
use std::pin::pin;

use bytes::Bytes;
use forage_core::task::Artifact;
use forage_proto::v1::{DownloadArtifactRequest, UploadArtifactRequest};
use forage_rpc::client::CoordinatorClient;
use forage_rpc::retry::retry_outages;
use forage_wire::Wire;
use futures::{Stream, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tonic::Status;

/// How much of an artifact one message carries.
pub const CHUNK_BYTES: usize = 1 << 20;

/// Computes the size and the SHA-256 of a stream, chunk by chunk.
#[derive(Default)]
pub struct Checksum {
    hasher: Sha256,
    /// How many bytes it has seen so far.
    pub bytes: u64,
}

impl Checksum {
    /// Adds the stream's next chunk.
    pub fn update(&mut self, chunk: &[u8]) {
        self.hasher.update(chunk);
        self.bytes += chunk.len() as u64;
    }

    /// The artifact that the chunks make up.
    pub fn finish(self) -> Artifact {
        Artifact { sha256: hex::encode(self.hasher.finalize()), bytes: self.bytes }
    }

    /// Fails with `DATA_LOSS` unless the chunks make up `expected`.
    pub fn verify(self, expected: &Artifact) -> Result<(), Status> {
        if self.finish() == *expected { Ok(()) } else { Err(checksum_mismatch(expected)) }
    }
}

/// The `DATA_LOSS` error for an artifact whose bytes are not what its checksum says.
pub fn checksum_mismatch(artifact: &Artifact) -> Status {
    Status::data_loss(format!("artifact {} does not match its checksum", artifact.sha256))
}

/// Writes the chunks to `out`, and then fails with `DATA_LOSS` unless they make up `artifact`.
pub async fn receive(
    chunks: impl Stream<Item = Result<Bytes, Status>>,
    artifact: &Artifact,
    mut out: impl Write,
) -> Result<(), Status> {
    let mut chunks = pin!(chunks);
    let mut checksum = Checksum::default();
    while let Some(chunk) = chunks.try_next().await? {
        checksum.update(&chunk);
        if let Err(cause) = out.write_all(&chunk) {
            return Err(Status::resource_exhausted(format!("cannot save a download: {cause}")));
        }
    }
    checksum.verify(artifact)
}

/// A client for one job's artifacts, which the coordinator stores.
#[derive(Clone)]
pub struct Artifacts {
    pub coordinator: CoordinatorClient,
    pub job_id: String,
}

impl Artifacts {
    /// Uploads `content`, and returns its name.
    pub async fn put(&self, content: Vec<u8>) -> Result<Artifact, Status> {
        let artifact = Artifact::of(&content);
        self.upload(&artifact, content.into()).await?;
        Ok(artifact)
    }

    /// Uploads content whose checksum is already known. `artifact` must be [`Artifact::of`] the content.
    pub async fn upload(&self, artifact: &Artifact, content: Bytes) -> Result<(), Status> {
        let header = UploadArtifactRequest {
            job_id: self.job_id.clone(),
            artifact: Some(artifact.clone().to_wire()),
            chunk: Bytes::new(),
        };
        let mut messages = vec![header];
        for chunk in content.chunks(CHUNK_BYTES) {
            messages.push(UploadArtifactRequest { chunk: content.slice_ref(chunk), ..Default::default() });
        }
        let send = || async { self.coordinator.clone().upload_artifact(stream::iter(messages.clone())).await };
        retry_outages(send).await?;
        Ok(())
    }

    /// Downloads an artifact into memory.
    pub async fn download(&self, artifact: &Artifact) -> Result<Vec<u8>, Status> {
        self.download_into(artifact, || Ok(Vec::new())).await
    }

    /// Downloads an artifact into a destination such as a file. `create` makes an empty destination for each try.
    pub async fn download_into<Out: Write>(
        &self,
        artifact: &Artifact,
        create: impl Fn() -> io::Result<Out>,
    ) -> Result<Out, Status> {
        let try_download = || async {
            let request =
                DownloadArtifactRequest { job_id: self.job_id.clone(), artifact: Some(artifact.clone().to_wire()) };
            let messages = self.coordinator.clone().download_artifact(request).await?.into_inner();
            let chunks = messages.map_ok(|message| message.chunk);
            let mut out = create().map_err(|cause| Status::internal(cause.to_string()))?;
            receive(chunks, artifact, &mut out).await?;
            Ok(out)
        };
        retry_outages(try_download).await
    }
}
