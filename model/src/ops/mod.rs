//! The named operations that the fused runner and the learner are written against.
//!
//! An operation is a struct that names its input and output tensors. Each has a *twin*, which is the operation written
//! with libtorch alone. The twin defines the result, and runs wherever there is no kernel. Beside it stand Forage's CPU
//! kernel, if there is one, and the launches of its GPU kernels, whose source is in `model/kernels`.

mod attend;
mod backend;
mod draw;
mod gate;
mod launch;
mod lora;
mod norm;
mod nucleus;
mod operation;
mod rotate;
mod score;
mod softmax;

pub(crate) use self::attend::{Attend, AttentionTables, StepAttention};
pub use self::backend::{Backend, Graphs};
pub(crate) use self::draw::DrawTokens;
pub(crate) use self::gate::{Activation, Gate, GateBackward};
pub use self::launch::{Argument, Launch};
pub(crate) use self::lora::{AdapterChoice, AddLora, LoraSlots};
pub(crate) use self::norm::{AddNorm, Norm, NormBackward, NormWeightBackward, NormWeights};
pub(crate) use self::nucleus::KeepNucleus;
pub use self::operation::{Operation, Output};
pub(crate) use self::rotate::{HeadNorms, PADDING_SLOT, RopeTable, RotateAndStore};
pub(crate) use self::score::{Score, ScoreBackward, Targets};
pub(crate) use self::softmax::BARRED;
