//! Writes one part, in a folder that takes its name only once it is whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use forage_core::example::Passage;
use tantivy::directory::MmapDirectory;

use super::BuildSettings;
use super::layout::{GRAPH, Manifest, PART_RECORD, PartRecord, part_folder, refused, write_json};
use super::passages::PassageWriter;
use crate::bm25::Bm25Writer;
use crate::graph::{Graph, Precision};
use crate::{Embedder, Method, Result};

/// Embeddings as they are made, in little-endian f32. They are the slow work, so they alone outlive a kill.
const EMBEDDINGS: &str = "embeddings.f32";
const EMBEDDING_BATCH: usize = 256;

pub(super) struct PartWriter {
    index: PathBuf,
    number: u64,
    /// Its lock keeps a second process off this part.
    _lock: File,
    passages: PassageWriter,
    ranker: Ranker,
}

enum Ranker {
    Bm25(Box<Bm25Writer>),
    Dense(Embeddings),
}

fn partial_folder(index: &Path, number: u64) -> PathBuf {
    part_folder(index, number).with_extension("partial")
}

impl PartWriter {
    pub fn open(index: &Path, number: u64, settings: &BuildSettings) -> Result<Self> {
        let folder = partial_folder(index, number);
        fs::create_dir_all(&folder)?;
        let lock = File::open(&folder)?;
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Err(refused(&folder, "another process is building it"));
        }
        for entry in fs::read_dir(&folder)? {
            Some(entry?)
                .filter(|entry| entry.file_name() != EMBEDDINGS)
                .map_or(Ok(()), |entry| fs::remove_file(entry.path()))?;
        }
        let ranker = match &settings.method {
            Method::Bm25 => {
                Ranker::Bm25(Bm25Writer::new(MmapDirectory::open(&folder).map_err(io::Error::other)?)?.into())
            }
            Method::Dense(embedder) => Ranker::Dense(Embeddings::open(&folder, embedder.clone(), settings.precision)?),
        };
        Ok(Self { index: index.to_owned(), number, _lock: lock, passages: PassageWriter::new(&folder)?, ranker })
    }

    pub fn push(&mut self, passage: Passage) -> Result<()> {
        self.passages.push(&passage)?;
        match &mut self.ranker {
            Ranker::Bm25(writer) => Ok(writer.push(&passage.text)?),
            Ranker::Dense(embeddings) => embeddings.push(passage),
        }
    }

    pub fn finish(self, manifest: &Manifest) -> Result<()> {
        let (partial, whole) = (partial_folder(&self.index, self.number), part_folder(&self.index, self.number));
        self.passages.finish()?;
        let vector_length = match self.ranker {
            Ranker::Bm25(writer) => writer.finish().map(|_| None)?,
            Ranker::Dense(embeddings) => Some(embeddings.into_graph(&partial.join(GRAPH))?),
        };
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(&partial)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            // tantivy's hidden files are its own bookkeeping.
            if name != EMBEDDINGS && !name.starts_with('.') {
                let file = File::open(partial.join(&name))?;
                file.sync_all()?;
                files.insert(name, file.metadata()?.len());
            }
        }
        write_json(
            &partial,
            PART_RECORD,
            &PartRecord { build: manifest.build_id(), number: self.number, vector_length, files },
        )?;
        if vector_length.is_some() {
            fs::remove_file(partial.join(EMBEDDINGS))?;
        }
        Ok(fs::rename(partial, whole)?)
    }
}

struct Embeddings {
    embedder: Embedder,
    precision: Precision,
    file: File,
    /// Rows in the file, and passages pushed.
    stored: usize,
    pushed: usize,
    waiting: Vec<Passage>,
}

impl Embeddings {
    fn open(folder: &Path, embedder: Embedder, precision: Precision) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(folder.join(EMBEDDINGS))?;
        let row_bytes = embedder.encoder.dimensions * size_of::<f32>();
        let stored = file.metadata()?.len() as usize / row_bytes / EMBEDDING_BATCH * EMBEDDING_BATCH;
        file.set_len((stored * row_bytes) as u64)?;
        Ok(Self { embedder, precision, file, stored, pushed: 0, waiting: Vec::new() })
    }

    fn push(&mut self, passage: Passage) -> Result<()> {
        self.pushed += 1;
        if self.pushed > self.stored {
            self.waiting.push(passage);
        }
        if self.waiting.len() == EMBEDDING_BATCH { self.store() } else { Ok(()) }
    }

    fn store(&mut self) -> Result<()> {
        let embeddings = futures::executor::block_on(self.embedder.passages(&std::mem::take(&mut self.waiting)))?;
        let bytes: Vec<u8> = embeddings.iter().flat_map(|each| &each.0).flat_map(|value| value.to_le_bytes()).collect();
        self.file.write_all(&bytes)?;
        self.stored += embeddings.len();
        Ok(self.file.sync_data()?)
    }

    fn into_graph(mut self, path: &Path) -> Result<f32> {
        self.store()?;
        let (file, dimensions) = (&self.file, self.embedder.encoder.dimensions);
        Graph::build(path, self.pushed, self.precision, |row| {
            let mut values = vec![[0; size_of::<f32>()]; dimensions];
            file.read_exact_at(values.as_flattened_mut(), (row * dimensions * size_of::<f32>()) as u64)?;
            Ok(values.into_iter().map(f32::from_le_bytes).collect())
        })
    }
}
