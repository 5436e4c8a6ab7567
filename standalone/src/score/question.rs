//! A question that is being scored.

use forage_core::evaluation::{Measured, Response};
use forage_core::example::Example;

pub struct Question {
    pub example: Example,
    pub response: Option<Response>,
    pub measured: Measured,
}
