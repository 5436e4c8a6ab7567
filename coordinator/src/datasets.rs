//! A job's examples in the artifact store. Only their index is held in memory, so a new leader has little to load.

use std::num::NonZeroUsize;
use std::sync::Arc;

use forage_core::example::Example;
use forage_core::task::Artifact;
use forage_data::{Shelf, ShelfEntry};
use forage_service::artifacts::{CHUNK, Checksum, damaged};
use futures::TryStreamExt;
use lru::LruCache;
use tokio::io::AsyncSeekExt;
use tokio::sync::Mutex;
use tokio_util::io::ReaderStream;
use tonic::Status;

use crate::state::{Dataset, Pick, Record, Row};
use crate::store::Area;

const INDEXES_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub(crate) struct Datasets(Mutex<LruCache<Artifact, Arc<[ShelfEntry]>>>);

impl Default for Datasets {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(INDEXES_KEPT)))
    }
}

pub(crate) fn local_failure(cause: impl std::fmt::Display) -> Status {
    Status::resource_exhausted(format!("the coordinator's temporary files: {cause}"))
}

/// `None` for no examples.
pub(crate) async fn store(blobs: &Area, shelf: Shelf) -> Result<Option<Dataset>, Status> {
    let (file, entries) = shelf.into_parts();
    if entries.is_empty() {
        return Ok(None);
    }
    let (mut file, mut checksum) = (tokio::fs::File::from_std(file), Checksum::default());
    let mut chunks = ReaderStream::with_capacity(&mut file, CHUNK);
    while let Some(chunk) = chunks.try_next().await.map_err(local_failure)? {
        checksum.update(&chunk);
    }
    let rows = checksum.finish();
    file.rewind().await.map_err(local_failure)?;
    blobs.put_stream(&rows, ReaderStream::with_capacity(file, CHUNK).map_err(local_failure)).await?;
    Ok(Some(Dataset {
        rows,
        count: entries.len(),
        index: blobs.put(serde_json::to_vec(&entries).map_err(local_failure)?).await?,
    }))
}

impl Datasets {
    async fn index(&self, blobs: &Area, dataset: Option<&Dataset>) -> Result<Arc<[ShelfEntry]>, Status> {
        let (mut cached, Some(Dataset { index, .. })) = (self.0.lock().await, dataset) else {
            return Ok(Arc::default());
        };
        if let Some(entries) = cached.get(index) {
            return Ok(entries.clone());
        }
        let entries: Arc<[ShelfEntry]> =
            serde_json::from_slice(&blobs.get(index).await?).map_err(|_| damaged(index))?;
        cached.put(index.clone(), entries.clone());
        Ok(entries)
    }

    pub async fn example(&self, blobs: &Area, record: &Record, row: Row) -> Result<Example, Status> {
        let (dataset, place) = match row {
            Row::Train(place) => (record.train.as_ref(), place),
            Row::Eval(place) => (record.eval.as_ref(), place),
        };
        let index = self.index(blobs, dataset).await?;
        let (Dataset { rows, .. }, entry) =
            dataset.zip(index.get(place)).ok_or_else(|| Status::internal("there is no such row"))?;
        entry.parse(&blobs.get_range(rows, entry.bytes.clone()).await?).ok_or_else(|| damaged(rows))
    }

    pub async fn read(&self, blobs: &Area, record: &Record, pick: Pick) -> Result<Example, Status> {
        let mut example = self.example(blobs, record, pick.row).await?;
        if let (Row::Eval(own), true) = (pick.row, pick.swapped) {
            let (eval, train) =
                (self.index(blobs, record.eval.as_ref()).await?, self.index(blobs, record.train.as_ref()).await?);
            let is_other = |entry: &ShelfEntry| entry.profile != eval[own].profile;
            let held_out = (own..eval.len()).chain(0..own).find(|&place| is_other(&eval[place])).map(Row::Eval);
            example.profile = match held_out.or_else(|| train.iter().position(is_other).map(Row::Train)) {
                Some(other) => self.example(blobs, record, other).await?.profile,
                None => Vec::new(),
            };
        }
        Ok(example)
    }
}
