//! A job's examples in the artifact store. Only their index is held in memory, so a new leader has little to load.

use std::num::NonZeroUsize;
use std::sync::Arc;

use forage_bundle::artifacts::{CHUNK_BYTES, Checksum, checksum_mismatch};
use forage_core::example::Example;
use forage_core::task::Artifact;
use forage_data::{ExampleEntry, ExampleFile};
use futures::TryStreamExt;
use lru::LruCache;
use tokio::fs::File;
use tokio::io::AsyncSeekExt;
use tokio::sync::Mutex;
use tokio_util::io::ReaderStream;
use tonic::Status;

use crate::errors::temp_file_error;
use crate::state::{Dataset, Pick, Record, Row};
use crate::store::Area;

const INDEXES_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// For each row of a data set, where it lies in the stored file and whose profile it has.
type Index = Arc<[ExampleEntry]>;

/// Stores the examples and their index. Returns `None` if there are no examples.
pub(crate) async fn store_dataset(blobs: &Area, examples: ExampleFile) -> Result<Option<Dataset>, Status> {
    let (file, entries) = examples.into_parts();
    if entries.is_empty() {
        return Ok(None);
    }

    // An artifact is stored under its checksum, so the file is read twice: to name it, and then to upload it.
    let mut file = File::from_std(file);
    let rows = checksum_of(&mut file).await?;
    file.rewind().await.map_err(temp_file_error)?;
    let chunks = ReaderStream::with_capacity(file, CHUNK_BYTES).map_err(temp_file_error);
    blobs.put_stream(&rows, chunks).await?;

    let index_json = serde_json::to_vec(&entries).map_err(temp_file_error)?;
    let index = blobs.put(index_json).await?;
    Ok(Some(Dataset { rows, index, count: entries.len() }))
}

async fn checksum_of(file: &mut File) -> Result<Artifact, Status> {
    let mut checksum = Checksum::default();
    let mut chunks = ReaderStream::with_capacity(file, CHUNK_BYTES);
    while let Some(chunk) = chunks.try_next().await.map_err(temp_file_error)? {
        checksum.update(&chunk);
    }
    Ok(checksum.finish())
}

/// Reads single examples from the artifact store, and caches the indexes that were used last.
pub(crate) struct Datasets {
    indexes: Mutex<LruCache<Artifact, Index>>,
}

impl Default for Datasets {
    fn default() -> Self {
        Self { indexes: Mutex::new(LruCache::new(INDEXES_KEPT)) }
    }
}

impl Datasets {
    /// Reads the example that a task plays, with someone else's profile if the pick asks for that.
    pub async fn read_pick(&self, blobs: &Area, record: &Record, pick: Pick) -> Result<Example, Status> {
        let mut example = self.read_row(blobs, record, pick.row).await?;
        if pick.swapped
            && let Row::Eval(position) = pick.row
        {
            example.profile = match self.row_with_other_profile(blobs, record, position).await? {
                Some(other_row) => self.read_row(blobs, record, other_row).await?.profile,
                None => Vec::new(),
            };
        }
        Ok(example)
    }

    pub async fn read_row(&self, blobs: &Area, record: &Record, row: Row) -> Result<Example, Status> {
        let (dataset, position) = match row {
            Row::Train(position) => (record.train.as_ref(), position),
            Row::Eval(position) => (record.eval.as_ref(), position),
        };
        let no_such_row = || Status::internal("there is no such row");
        let index = self.index(blobs, dataset).await?;
        let entry = index.get(position).ok_or_else(no_such_row)?;
        let rows = &dataset.ok_or_else(no_such_row)?.rows;

        let line = blobs.get_range(rows, entry.bytes.clone()).await?;
        entry.parse(&line).ok_or_else(|| checksum_mismatch(rows))
    }

    /// Finds a row whose profile differs from that of a held-out row. It takes the next such held-out row, wrapping
    /// around at the end, or else the first such training row.
    async fn row_with_other_profile(&self, blobs: &Area, record: &Record, own: usize) -> Result<Option<Row>, Status> {
        let eval = self.index(blobs, record.eval.as_ref()).await?;
        let train = self.index(blobs, record.train.as_ref()).await?;
        let own_profile = &eval[own].profile;
        for position in (own..eval.len()).chain(0..own) {
            if eval[position].profile != *own_profile {
                return Ok(Some(Row::Eval(position)));
            }
        }
        Ok(train.iter().position(|entry| entry.profile != *own_profile).map(Row::Train))
    }

    /// The index of a data set. It is empty if the job has no such data set.
    async fn index(&self, blobs: &Area, dataset: Option<&Dataset>) -> Result<Index, Status> {
        // The lock is held during the download, so that many leases at once fetch an index only once.
        let mut cache = self.indexes.lock().await;
        let Some(dataset) = dataset else { return Ok(Index::default()) };
        if let Some(index) = cache.get(&dataset.index) {
            return Ok(index.clone());
        }
        let json = blobs.get(&dataset.index).await?;
        let index: Index = serde_json::from_slice(&json).map_err(|_| checksum_mismatch(&dataset.index))?;
        cache.put(dataset.index.clone(), index.clone());
        Ok(index)
    }
}
