//! Saving and loading a trainer. Only the first rank's sources are read.

use forage_model::tensors::{self, NamedTensors, Source};
use forage_model::{ModelError, Result};
use tch::Tensor;

use super::Trainer;
use crate::trainee::{Trainee, fetch, fetch_number};

/// Starts the names of the critic's tensors in a checkpoint.
const CRITIC: &str = "critic.";
/// A checkpoint's tensor of this name holds the version of its format.
const FORMAT_KEY: &str = "format";
const FORMAT: i32 = 1;

impl Trainer {
    /// Starts afresh from these weights, with no optimizer state.
    pub fn load_weights(&mut self, weights: &dyn Source) -> Result<()> {
        self.policy.load(weights, "", false)
    }

    pub fn load_critic(&mut self, weights: &dyn Source) -> Result<()> {
        self.critic.iter_mut().try_for_each(|critic| critic.load(weights, "", false))
    }

    pub fn load_reference(&mut self, weights: &dyn Source) -> Result<()> {
        self.freeze_reference()?;
        let load = |unit| fetch(&self.dealer.ranks, &unit, weights, "").map(|values| unit.assign(&values));
        self.reference.units().into_iter().try_for_each(load)
    }

    pub fn load_checkpoint(&mut self, checkpoint: &dyn Source) -> Result<()> {
        let format = fetch_number(&self.dealer.ranks, checkpoint, FORMAT_KEY)?;
        if format > FORMAT {
            let reads = format!("this version of Forage reads only format {FORMAT}");
            return Err(ModelError::Refused(format!("the checkpoint has format {format}, and {reads}")));
        }
        self.policy.load(checkpoint, "", true)?;
        // A PPO job may branch from a GRPO job, and then starts with a new critic.
        let has_critic = self.dealer.ranks.any(Trainee::is_saved_in(checkpoint, CRITIC));
        self.critic.iter_mut().filter(|_| has_critic).try_for_each(|critic| critic.load(checkpoint, CRITIC, true))
    }

    /// The policy, the critic and their optimizers, a little at a time. The schedules follow from the version.
    pub fn save(&self, mut save: impl FnMut(NamedTensors)) {
        self.policy.save("", &mut save);
        self.critic.iter().for_each(|critic| critic.save(CRITIC, &mut save));
        save([(FORMAT_KEY.to_owned(), Tensor::from_slice(&[FORMAT]))].into());
    }

    /// All of [`Self::save`] as one file.
    pub fn checkpoint(&self) -> Result<Vec<u8>> {
        let mut state = NamedTensors::new();
        self.save(|tensors| state.extend(tensors));
        tensors::to_bytes(&state)
    }
}
