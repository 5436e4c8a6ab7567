//! `learner.offload`, which keeps only the model in use on the device, and the others in the host's memory.

use tch::Device;

use crate::sharded::ShardedModel;

/// Moves models between the host and the device. If offloading is off, its methods do nothing.
pub(super) struct Offload {
    pub enabled: bool,
    pub device: Device,
}

impl Offload {
    /// Puts `model` on the device, after moving `other` to the host to make room.
    pub fn switch_to(&self, model: &mut ShardedModel, other: Option<&mut ShardedModel>) {
        self.move_to_host(other);
        if self.enabled {
            model.move_to(self.device);
        }
    }

    /// It takes an `Option` because only PPO has a critic.
    pub fn move_to_host(&self, model: Option<&mut ShardedModel>) {
        if self.enabled
            && let Some(model) = model
        {
            model.move_to(Device::Cpu);
        }
    }
}
