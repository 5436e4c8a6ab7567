//! Encodes the difference between two files of equal length, as the 16-bit words that changed.
//!
//! A small update changes few bf16 weights, and moves each to a neighbouring value. The gaps between the changed words
//! and the changes themselves are therefore small numbers, which protobuf stores as short varints.
//!
//! A patch is one zstd stream. It starts with the old file's SHA-256 in hexadecimal. Then, for each 4 MiB chunk of the
//! file, it has a little-endian `u32` length and a `Changes` message of that length.

use std::io::{self, Read, Write};

use forage_core::task::Artifact;
use prost::Message;

const CHUNK_BYTES: usize = 4 << 20;
const WORD_BYTES: usize = 2;
const SHA256_HEX_BYTES: usize = 64;
const ZSTD_LEVEL: i32 = 1;

/// The words that changed in one chunk.
#[derive(Message)]
struct Changes {
    /// For each changed word, the number of unchanged words since the previous change.
    #[prost(uint32, repeated, tag = "1")]
    gaps: Vec<u32>,
    /// For each changed word, the new value minus the old one, as wrapping 16-bit integers.
    #[prost(sint32, repeated, tag = "2")]
    deltas: Vec<i32>,
}

impl Changes {
    fn between(old: &[u8], new: &[u8]) -> Self {
        let (old_words, _) = old.as_chunks::<WORD_BYTES>();
        let (new_words, _) = new.as_chunks::<WORD_BYTES>();
        let mut changes = Self::default();
        let mut gap = 0;
        for (old_word, new_word) in old_words.iter().zip(new_words) {
            if old_word == new_word {
                gap += 1;
            } else {
                let delta = i16::from_le_bytes(*new_word).wrapping_sub(i16::from_le_bytes(*old_word));
                changes.gaps.push(gap);
                changes.deltas.push(delta.into());
                gap = 0;
            }
        }
        changes
    }

    fn apply(&self, chunk: &mut [u8]) -> io::Result<()> {
        let (words, _) = chunk.as_chunks_mut::<WORD_BYTES>();
        let mut words = words.iter_mut();
        for (&gap, &delta) in self.gaps.iter().zip(&self.deltas) {
            let word = words.nth(gap as usize).ok_or(io::ErrorKind::InvalidData)?;
            *word = i16::from_le_bytes(*word).wrapping_add(delta as i16).to_le_bytes();
        }
        Ok(())
    }

    fn write_to(&self, patch: &mut impl Write) -> io::Result<()> {
        let message = self.encode_to_vec();
        patch.write_all(&(message.len() as u32).to_le_bytes())?;
        patch.write_all(&message)
    }

    fn read_from(patch: &mut impl Read) -> io::Result<Self> {
        let mut length = [0; 4];
        patch.read_exact(&mut length)?;
        // The buffer grows as bytes arrive, so a damaged length cannot cause a huge allocation.
        let mut message = Vec::new();
        patch.take(u32::from_le_bytes(length).into()).read_to_end(&mut message)?;
        Ok(Self::decode(message.as_slice())?)
    }
}

/// Makes the patch from `old`, whose checksum is `base`, to `new`.
///
/// Returns `None` if the files differ in length, or if their length is odd.
pub fn diff(base: &Artifact, mut old: impl Read, new: &[u8]) -> io::Result<Option<Vec<u8>>> {
    if base.bytes != new.len() as u64 || !new.len().is_multiple_of(WORD_BYTES) {
        return Ok(None);
    }
    let mut patch = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
    patch.write_all(base.sha256.as_bytes())?;

    let mut buffer = vec![0; CHUNK_BYTES.min(new.len())];
    for new_chunk in new.chunks(CHUNK_BYTES) {
        let old_chunk = &mut buffer[..new_chunk.len()];
        old.read_exact(old_chunk)?;
        Changes::between(old_chunk, new_chunk).write_to(&mut patch)?;
    }
    Ok(Some(patch.finish()?))
}

/// Applies `patch` to `old`, whose checksum is `base`, and passes the new file to `write` chunk by chunk.
pub fn apply(
    base: &Artifact,
    mut old: impl Read,
    patch: &[u8],
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut patch = zstd::Decoder::new(patch)?;
    let mut patch_base = [0; SHA256_HEX_BYTES];
    patch.read_exact(&mut patch_base)?;
    if patch_base != base.sha256.as_bytes() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the patch is for another file"));
    }

    let file_bytes = base.bytes as usize;
    for start in (0..file_bytes).step_by(CHUNK_BYTES) {
        let mut chunk = vec![0; CHUNK_BYTES.min(file_bytes - start)];
        old.read_exact(&mut chunk)?;
        Changes::read_from(&mut patch)?.apply(&mut chunk)?;
        write(&chunk)?;
    }
    Ok(())
}
