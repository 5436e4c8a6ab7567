//! Moves weights and checkpoints to and from the coordinator, in chunks and under a checksum.

use bytes::Bytes;
use forage_core::task::Artifact;
use forage_proto::v1::{DownloadArtifactRequest, UploadArtifactRequest};
use tonic::Status;

use crate::client::CoordinatorClient;
use crate::wire::Wire;

pub const CHUNK: usize = 1 << 20;

pub async fn upload(coordinator: &CoordinatorClient, content: Vec<u8>) -> Result<Artifact, Status> {
    let artifact = Artifact::of(&content);
    let content = Bytes::from(content);
    let header = UploadArtifactRequest { artifact: Some(artifact.clone().to_wire()), chunk: Bytes::new() };
    let chunks =
        content.chunks(CHUNK).map(|chunk| UploadArtifactRequest { artifact: None, chunk: content.slice_ref(chunk) });
    let messages: Vec<_> = [header].into_iter().chain(chunks).collect();
    coordinator.clone().upload_artifact(tokio_stream::iter(messages)).await?;
    Ok(artifact)
}

/// Fails with `DATA_LOSS` unless the bytes match the artifact's checksum.
pub async fn download(coordinator: &CoordinatorClient, artifact: &Artifact) -> Result<Vec<u8>, Status> {
    let request = DownloadArtifactRequest { artifact: Some(artifact.clone().to_wire()) };
    let mut chunks = coordinator.clone().download_artifact(request).await?.into_inner();
    let mut content = Vec::new();
    while let Some(message) = chunks.message().await? {
        content.extend_from_slice(&message.chunk);
    }
    if Artifact::of(&content) != *artifact {
        return Err(Status::data_loss(format!("artifact {} does not match its checksum", artifact.sha256)));
    }
    Ok(content)
}
