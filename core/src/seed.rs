//! Random draws, keyed by what they are for and never by worker or clock.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed([u8; 32]);

impl Seed {
    pub fn new(job_seed: u64) -> Self {
        Self([0; 32]).at(job_seed)
    }

    /// An independent seed for a named purpose or example.
    pub fn with(self, name: impl AsRef<[u8]>) -> Self {
        Self(Sha256::new().chain_update(self.0).chain_update(name).finalize().into())
    }

    /// An independent seed for an epoch, a sample or a position.
    pub fn at(self, index: u64) -> Self {
        self.with(index.to_le_bytes())
    }

    pub fn rng(self) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(self.0)
    }

    /// A draw from [0, 1).
    pub fn uniform(self) -> f32 {
        self.rng().random()
    }
}
