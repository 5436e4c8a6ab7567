//! The artifact store, in a folder or on S3. An artifact is stored whole or not at all, under its checksum.
//!
//! A store that cannot take more fails with `RESOURCE_EXHAUSTED`, and one that may come back with `UNAVAILABLE`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forage_core::task::{Artifact, sha256};
use forage_service::artifacts::{CHUNK, Checksum, damaged};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};
use tonic::Status;

/// Parts of an upload or a download that are held in memory at once.
const PARTS_IN_FLIGHT: usize = 2;
const DOWNLOAD_PART: u64 = 8 << 20;

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    folder: Option<PathBuf>,
}

/// A folder of the store.
#[derive(Clone)]
pub struct Area {
    store: Store,
    path: Path,
}

impl Store {
    /// `place` is a folder, or `s3://BUCKET/PREFIX` with the usual `AWS_*` variables.
    pub fn open(place: &str) -> Result<Self, String> {
        let Some(address) = place.strip_prefix("s3://") else {
            return if place.contains("://") {
                Err("expected a folder or s3://BUCKET/PREFIX".into())
            } else {
                Self::in_folder(place.as_ref())
            };
        };
        let (bucket, prefix) = address.split_once('/').unwrap_or((address, ""));
        // Callers wait an outage out themselves.
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
        let s3 = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .build()
            .map_err(|cause| cause.to_string())?;
        Ok(Self { objects: Arc::new(PrefixStore::new(s3, prefix)), folder: None })
    }

    pub fn in_folder(folder: &std::path::Path) -> Result<Self, String> {
        let explain = |cause: &dyn std::fmt::Display| format!("{}: {cause}", folder.display());
        std::fs::create_dir_all(folder).map_err(|cause| explain(&cause))?;
        let objects = LocalFileSystem::new_with_prefix(folder).map_err(|cause| explain(&cause))?.with_fsync(true);
        Ok(Self { objects: Arc::new(objects), folder: Some(folder.to_owned()) })
    }

    fn area<const N: usize>(&self, parts: [&str; N]) -> Area {
        Area { store: self.clone(), path: Path::from_iter(parts) }
    }

    pub fn job(&self, id: &str) -> Area {
        self.area(["jobs", id])
    }

    /// A job's data, weights and checkpoints.
    pub fn blobs(&self, job: &str) -> Area {
        self.area(["jobs", job, "blobs"])
    }

    pub fn groups(&self, job: &str) -> Area {
        self.area(["jobs", job, "groups"])
    }

    pub fn reports(&self, job: &str) -> Area {
        self.area(["jobs", job, "reports"])
    }

    /// Each owner has their own, so that nobody can use or probe for another's file by its checksum.
    pub fn uploads(&self, owner: &str) -> Area {
        self.area(["uploads", &sha256(owner.as_bytes())[..32]])
    }

    pub fn all_uploads(&self) -> Area {
        self.area(["uploads"])
    }

    fn status(&self, error: Error) -> Status {
        let message = format!("the artifact store: {}", forage_core::root_cause(&error));
        let is_full = ["Insufficient Storage", "StorageFull", "QuotaExceeded", "NoSuchBucket"]
            .iter()
            .any(|sign| message.contains(sign));
        match error {
            Error::NotFound { path, .. } if !is_full => {
                Status::not_found(format!("artifact {} is missing", path.rsplit('/').next().unwrap_or_default()))
            }
            Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => Status::resource_exhausted(message),
            _ if is_full || self.folder.is_some() => Status::resource_exhausted(message),
            _ => Status::unavailable(message),
        }
    }
}

impl Area {
    pub(crate) fn location(&self, name: &str) -> Path {
        self.path.clone().join(name)
    }

    async fn checked<T>(&self, operation: impl Future<Output = object_store::Result<T>>) -> Result<T, Status> {
        operation.await.map_err(|error| self.store.status(error))
    }

    pub async fn write(&self, name: &str, content: Vec<u8>) -> Result<(), Status> {
        self.checked(self.store.objects.put(&self.location(name), content.into())).await.map(drop)
    }

    pub async fn read(&self, name: &str) -> Result<Bytes, Status> {
        self.checked(async { self.store.objects.get(&self.location(name)).await?.bytes().await }).await
    }

    pub async fn put(&self, content: Vec<u8>) -> Result<Artifact, Status> {
        let artifact = Artifact::of(&content);
        self.write(&artifact.sha256, content).await.map(|()| artifact)
    }

    pub async fn get(&self, artifact: &Artifact) -> Result<Bytes, Status> {
        Some(self.read(&artifact.sha256).await?)
            .filter(|content| Artifact::of(content) == *artifact)
            .ok_or_else(|| damaged(artifact))
    }

    pub async fn get_range(&self, artifact: &Artifact, range: std::ops::Range<u64>) -> Result<Bytes, Status> {
        self.checked(self.store.objects.get_range(&self.location(&artifact.sha256), range)).await
    }

    /// Stores the chunks if they match `artifact`, without ever holding them all.
    pub async fn put_stream(
        &self,
        artifact: &Artifact,
        chunks: impl Stream<Item = Result<Bytes, Status>>,
    ) -> Result<(), Status> {
        let mut upload = WriteMultipart::new(
            self.checked(self.store.objects.put_multipart(&self.location(&artifact.sha256))).await?,
        );
        let (mut checksum, mut chunks) = (Checksum::default(), std::pin::pin!(chunks));
        let received = async {
            while checksum.bytes <= artifact.bytes
                && let Some(chunk) = chunks.try_next().await?
            {
                checksum.update(&chunk);
                self.checked(upload.wait_for_capacity(PARTS_IN_FLIGHT)).await?;
                upload.put(chunk);
            }
            checksum.verify(artifact)
        };
        match received.await {
            Ok(()) => self.checked(upload.finish()).await.map(drop),
            Err(status) => {
                drop(upload.abort().await);
                Err(status)
            }
        }
    }

    /// Leaves checking the checksum to the receiver.
    pub async fn get_stream(&self, artifact: &Artifact) -> Result<BoxStream<'static, Result<Bytes, Status>>, Status> {
        self.check(artifact).await?;
        let (area, artifact, size) = (self.clone(), artifact.clone(), artifact.bytes);
        let parts = stream::iter((0..size).step_by(DOWNLOAD_PART as usize)).map(move |start| {
            let (area, artifact) = (area.clone(), artifact.clone());
            async move { area.get_range(&artifact, start..size.min(start + DOWNLOAD_PART)).await }
        });
        let chunks =
            |part: Bytes| stream::iter(part.chunks(CHUNK).map(|chunk| Ok(part.slice_ref(chunk))).collect::<Vec<_>>());
        Ok(parts.buffered(PARTS_IN_FLIGHT).map_ok(chunks).try_flatten().boxed())
    }

    /// Fails unless the artifact is here at its full size.
    pub async fn check(&self, artifact: &Artifact) -> Result<(), Status> {
        let size = self.checked(self.store.objects.head(&self.location(&artifact.sha256))).await?.size;
        if size == artifact.bytes { Ok(()) } else { Err(damaged(artifact)) }
    }

    pub async fn copy_from(&self, source: &Self, artifact: &Artifact) -> Result<(), Status> {
        self.put_stream(artifact, source.get_stream(artifact).await?).await
    }

    pub async fn list(&self) -> Result<Vec<ObjectMeta>, Status> {
        self.checked(self.store.objects.list(Some(&self.path)).try_collect()).await
    }

    pub async fn delete(&self, artifact: &Artifact) -> Result<(), Status> {
        self.delete_at(&self.location(&artifact.sha256)).await
    }

    pub(crate) async fn delete_at(&self, location: &Path) -> Result<(), Status> {
        match self.store.objects.delete(location).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.store.status(error)),
        }
    }

    /// The area's place on this machine, where half-written uploads can be seen too.
    pub fn folder(&self) -> Option<PathBuf> {
        self.store.folder.as_ref().map(|folder| folder.join(self.path.as_ref()))
    }

    pub async fn delete_all(&self) -> Result<(), Status> {
        let Some(folder) = self.folder() else {
            let locations = self.store.objects.list(Some(&self.path)).map_ok(|object| object.location).boxed();
            return self.checked(self.store.objects.delete_stream(locations).try_for_each(|_| async { Ok(()) })).await;
        };
        match tokio::fs::remove_dir_all(folder).await {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(Status::unavailable(format!("the artifact store: {cause}")))
            }
            _ => Ok(()),
        }
    }
}
