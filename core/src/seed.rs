//! Seeds that are derived from what a random draw is for, so that no result depends on which worker ran or when.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// A seed from which independent seeds are derived by hashing, as in `Seed::new(1).with("train").at(epoch)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed([u8; 32]);

impl Seed {
    /// The root of a job's seeds, from the recipe's `seed`.
    pub fn new(job_seed: u64) -> Self {
        Self([0; 32]).at(job_seed)
    }

    /// An independent seed for a name, such as a purpose or an example's id.
    pub fn with(self, name: impl AsRef<[u8]>) -> Self {
        let digest = Sha256::new().chain_update(self.0).chain_update(name).finalize();
        Self(digest.into())
    }

    /// An independent seed for a number, such as an epoch, a sample or a position.
    pub fn at(self, index: u64) -> Self {
        self.with(index.to_le_bytes())
    }

    /// A random number generator that starts from this seed.
    pub fn rng(self) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(self.0)
    }

    /// A uniform draw from [0, 1). The same seed always gives the same number.
    pub fn uniform(self) -> f32 {
        self.rng().random()
    }
}
