//! Sets up the engine and the trainer as the actor and the learner do, but without their services.

use forage_core::codec::Token;
use forage_core::recipe::Recipe;
use forage_core::trajectory::{Score, Trajectory, Transcript};
use forage_model::ModelError;
use forage_model::decoder::Decoder;
use forage_model::engine::{EngineSettings, Policy, Request, Sampling};
use forage_model::placement::Placement;

/// The settings that the recipe gives an actor's engine.
pub fn engine_settings(recipe: &Recipe, decoder: &Decoder) -> EngineSettings {
    EngineSettings::within(decoder, recipe.actor.kv_cache_mb, recipe.actor.batch_tokens, recipe.model.threads)
}

/// A request that nothing stops before it has generated `count` tokens.
pub fn fixed_length_request(tokens: Vec<Token>, policy: Policy, sampling: Sampling, count: usize) -> Request {
    Request { tokens, policy, sampling, max_tokens: count, stop: Box::new(|_| false) }
}

/// Where the learner keeps the pretrained model. With `learner.offload` that is the host.
pub fn pretrained_placement(recipe: &Recipe) -> Result<Placement, ModelError> {
    if recipe.learner.offload { Placement::new("cpu", recipe.model.dtype) } else { Placement::of(&recipe.model) }
}

/// A trajectory with all that the trainer needs.
pub fn scored_trajectory(transcript: Transcript, reward: f64) -> Trajectory {
    Trajectory { transcript, score: Some(Score { reward, ..Score::default() }), ..Trajectory::default() }
}
