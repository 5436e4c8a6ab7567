//! Groups, weights and checkpoints, each stored whole or not at all under its checksum.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use forage_core::task::Artifact;
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};
use sha2::{Digest, Sha256};
use tonic::Status;

/// Parts of an upload held in memory at once.
const PARTS_IN_FLIGHT: usize = 2;

#[derive(Clone)]
pub(crate) struct Store(Arc<dyn ObjectStore>);

fn location(artifact: &Artifact) -> Path {
    Path::from(artifact.sha256.as_str())
}

fn status(error: object_store::Error) -> Status {
    match error {
        object_store::Error::NotFound { path, .. } => Status::not_found(format!("artifact {path} is missing")),
        other => Status::internal(format!("the artifact store: {other}")),
    }
}

fn mismatch(artifact: &Artifact) -> Status {
    Status::data_loss(format!("artifact {} does not match its checksum", artifact.sha256))
}

impl Store {
    /// Opens a folder, and deletes from it whatever a crash left that is not in `keep`.
    pub fn in_folder(folder: &std::path::Path, keep: &BTreeSet<Artifact>) -> object_store::Result<Self> {
        let keep: BTreeSet<&str> = keep.iter().map(|artifact| artifact.sha256.as_str()).collect();
        // object_store's own listing hides half-written uploads.
        let sweep = || -> std::io::Result<()> {
            std::fs::create_dir_all(folder)?;
            for entry in std::fs::read_dir(folder)? {
                let entry = entry?;
                if entry.file_type()?.is_file() && !keep.contains(&*entry.file_name().to_string_lossy()) {
                    std::fs::remove_file(entry.path())?;
                }
            }
            Ok(())
        };
        sweep().map_err(|error| object_store::Error::Generic { store: "folder", source: error.into() })?;
        Ok(Self(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))))
    }

    pub async fn put(&self, content: Vec<u8>) -> Result<Artifact, Status> {
        let artifact = Artifact::of(&content);
        self.0.put(&location(&artifact), content.into()).await.map_err(status)?;
        Ok(artifact)
    }

    /// Stores the chunks if they match `artifact`, without ever holding them all.
    pub async fn put_stream(
        &self,
        artifact: &Artifact,
        chunks: impl Stream<Item = Result<Bytes, Status>>,
    ) -> Result<(), Status> {
        let mut upload = WriteMultipart::new(self.0.put_multipart(&location(artifact)).await.map_err(status)?);
        let (mut hasher, mut bytes, mut chunks) = (Sha256::new(), 0, std::pin::pin!(chunks));
        while bytes <= artifact.bytes
            && let Some(chunk) = chunks.try_next().await?
        {
            hasher.update(&chunk);
            bytes += chunk.len() as u64;
            upload.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(status)?;
            upload.put(chunk);
        }
        if (Artifact { sha256: hex::encode(hasher.finalize()), bytes }) != *artifact {
            upload.abort().await.map_err(status)?;
            return Err(mismatch(artifact));
        }
        upload.finish().await.map(drop).map_err(status)
    }

    pub async fn get(&self, artifact: &Artifact) -> Result<Bytes, Status> {
        let content = self.0.get(&location(artifact)).await.map_err(status)?.bytes().await.map_err(status)?;
        if Artifact::of(&content) == *artifact { Ok(content) } else { Err(mismatch(artifact)) }
    }

    /// Leaves checking the checksum to the receiver.
    pub async fn get_stream(
        &self,
        artifact: &Artifact,
        chunk: u64,
    ) -> Result<impl Stream<Item = Result<Bytes, Status>> + use<>, Status> {
        self.check(artifact).await?;
        let (store, location, size) = (self.0.clone(), location(artifact), artifact.bytes);
        Ok(futures::stream::iter((0..size).step_by(chunk as usize)).then(move |start| {
            let (store, location) = (store.clone(), location.clone());
            async move { store.get_range(&location, start..size.min(start + chunk)).await.map_err(status) }
        }))
    }

    /// Fails unless the artifact is here at its full size.
    pub async fn check(&self, artifact: &Artifact) -> Result<(), Status> {
        let size = self.0.head(&location(artifact)).await.map_err(status)?.size;
        if size == artifact.bytes { Ok(()) } else { Err(mismatch(artifact)) }
    }

    pub async fn delete(&self, artifact: &Artifact) {
        if let Err(error) = self.0.delete(&location(artifact)).await {
            tracing::warn!("cannot delete an unused artifact: {error}");
        }
    }
}
