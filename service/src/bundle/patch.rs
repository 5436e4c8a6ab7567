//! The difference between two files of equal length, as the 16-bit words that changed.
//!
//! A small update moves few bf16 weights, and those by a step or two, so both the gaps and the changes are short
//! varints. A patch is a zstd stream of the base's checksum, and then one message for each chunk of the file.

use std::io::{self, Read, Write};

use forage_core::task::Artifact;
use prost::Message;

const CHUNK_BYTES: usize = 4 << 20;
const ZSTD_LEVEL: i32 = 1;

#[derive(Message)]
struct Changes {
    /// Unchanged words before each changed one.
    #[prost(uint32, repeated, tag = "1")]
    gaps: Vec<u32>,
    /// What is added to each, wrapping around.
    #[prost(sint32, repeated, tag = "2")]
    steps: Vec<i32>,
}

impl Changes {
    fn between(old: &[u8], new: &[u8]) -> Self {
        let (mut changes, mut gap) = (Self::default(), 0);
        for (old, new) in old.as_chunks().0.iter().zip(new.as_chunks().0) {
            if old == new {
                gap += 1;
            } else {
                changes.gaps.push(std::mem::take(&mut gap));
                changes.steps.push(i16::from_le_bytes(*new).wrapping_sub(i16::from_le_bytes(*old)).into());
            }
        }
        changes
    }

    fn apply(&self, chunk: &mut [u8]) -> io::Result<()> {
        let mut words = chunk.as_chunks_mut().0.iter_mut();
        for (&gap, &step) in self.gaps.iter().zip(&self.steps) {
            let word = words.nth(gap as usize).ok_or(io::ErrorKind::InvalidData)?;
            *word = i16::from_le_bytes(*word).wrapping_add(step as i16).to_le_bytes();
        }
        Ok(())
    }
}

/// `None` if the files are not whole words of equal number.
pub fn diff(base: &Artifact, mut old: impl Read, new: &[u8]) -> io::Result<Option<Vec<u8>>> {
    if base.bytes != new.len() as u64 || !new.len().is_multiple_of(2) {
        return Ok(None);
    }
    let (mut patch, mut buffer) = (zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?, vec![0; CHUNK_BYTES.min(new.len())]);
    patch.write_all(base.sha256.as_bytes())?;
    for chunk in new.chunks(CHUNK_BYTES) {
        old.read_exact(&mut buffer[..chunk.len()])?;
        let changes = Changes::between(&buffer, chunk).encode_to_vec();
        patch.write_all(&(changes.len() as u32).to_le_bytes())?;
        patch.write_all(&changes)?;
    }
    patch.finish().map(Some)
}

/// Gives `write` the new file, chunk by chunk.
pub fn apply(
    base: &Artifact,
    mut old: impl Read,
    patch: &[u8],
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut patch, mut header) = (zstd::Decoder::new(patch)?, [0; 64]);
    patch.read_exact(&mut header)?;
    if header != base.sha256.as_bytes() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the patch is for another file"));
    }
    for start in (0..base.bytes as usize).step_by(CHUNK_BYTES) {
        let (mut chunk, mut length, mut changes) =
            (vec![0; CHUNK_BYTES.min(base.bytes as usize - start)], [0; 4], Vec::new());
        old.read_exact(&mut chunk)?;
        patch.read_exact(&mut length)?;
        patch.by_ref().take(u32::from_le_bytes(length).into()).read_to_end(&mut changes)?;
        Changes::decode(&changes[..])?.apply(&mut chunk)?;
        write(&chunk)?;
    }
    Ok(())
}
