//! Embeds the passages of one part, and builds its graph from them.
//!
//! Embedding is the slow step of a build. So each batch is saved at once, and an interrupted build reuses those rows.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use forage_core::example::Passage;

use crate::error::Result;
use crate::graph::{Graph, Precision};
use crate::method::Embedder;

/// The saved embeddings: one row of little-endian `f32` for each passage.
pub(super) const EMBEDDINGS_FILE: &str = "embeddings.f32";
/// The number of passages that are embedded and saved together.
const BATCH_SIZE: usize = 256;

pub(super) struct EmbeddingWriter {
    embedder: Embedder,
    precision: Precision,
    file: File,
    /// The rows in the file. After an interruption, this starts ahead of `passages_pushed`.
    rows_saved: usize,
    passages_pushed: usize,
    /// The passages that are waiting to be embedded.
    batch: Vec<Passage>,
}

impl EmbeddingWriter {
    pub fn open(folder: &Path, embedder: Embedder, precision: Precision) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(folder.join(EMBEDDINGS_FILE))?;

        // An interruption may have left half a batch, so only whole batches are kept.
        let row_bytes = embedder.encoder.dimensions * size_of::<f32>();
        let rows_in_file = file.metadata()?.len() as usize / row_bytes;
        let rows_saved = rows_in_file - rows_in_file % BATCH_SIZE;
        file.set_len((rows_saved * row_bytes) as u64)?;

        Ok(Self { embedder, precision, file, rows_saved, passages_pushed: 0, batch: Vec::new() })
    }

    pub fn push(&mut self, passage: Passage) -> Result<()> {
        let is_saved = self.passages_pushed < self.rows_saved;
        self.passages_pushed += 1;
        if !is_saved {
            self.batch.push(passage);
        }
        if self.batch.len() == BATCH_SIZE {
            self.save_batch()?;
        }
        Ok(())
    }

    /// Saves a graph of all the passages at `path`, and returns the norm that [`Graph::open`] needs.
    pub fn build_graph(mut self, path: &Path) -> Result<f32> {
        self.save_batch()?;
        let dimensions = self.embedder.encoder.dimensions;
        Graph::build(path, self.passages_pushed, self.precision, |row| read_row(&self.file, row, dimensions))
    }

    fn save_batch(&mut self) -> Result<()> {
        let passages = std::mem::take(&mut self.batch);
        let embeddings = futures::executor::block_on(self.embedder.embed_passages(&passages))?;

        let values = embeddings.iter().flat_map(|embedding| &embedding.0);
        let bytes: Vec<u8> = values.flat_map(|value| value.to_le_bytes()).collect();
        self.file.write_all(&bytes)?;
        self.rows_saved += embeddings.len();
        self.file.sync_data()?;
        Ok(())
    }
}

fn read_row(file: &File, row: usize, dimensions: usize) -> io::Result<Vec<f32>> {
    let offset = row * dimensions * size_of::<f32>();
    let mut values = vec![[0; size_of::<f32>()]; dimensions];
    file.read_exact_at(values.as_flattened_mut(), offset as u64)?;
    Ok(values.into_iter().map(f32::from_le_bytes).collect())
}
