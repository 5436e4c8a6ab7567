//! A request as the engine's thread takes it. Roles send the plain data of [`crate::generator`] instead.

use forage_core::codec::Token;
use forage_core::trajectory::Draw;
use tokio::sync::oneshot;

use super::policy::Policy;
use crate::Result;
use crate::generator::Sampling;

/// Says, from the tokens generated so far, whether to stop. The token that stops is kept.
pub type Stop = Box<dyn Fn(&[Token]) -> bool + Send>;

pub struct Request {
    /// The whole sequence so far.
    pub tokens: Vec<Token>,
    pub policy: Policy,
    pub sampling: Sampling,
    pub max_tokens: usize,
    pub stop: Stop,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    pub draws: Vec<Draw>,
    /// At the last draw, the probability of each of [`Sampling::allowed`].
    pub choices: Vec<f32>,
}

/// Dropping its receiver abandons the request.
pub type Reply = oneshot::Sender<Result<Generation>>;
