//! A question that is being scored.

use forage_core::evaluation::{Measured, Response};
use forage_core::example::Example;
use forage_core::recipe::Recipe;

/// A row of the data, with the answer that was saved for it and its metrics so far.
pub struct Question {
    pub example: Example,
    /// `None` if only a rubric score was saved.
    pub response: Option<Response>,
    pub measured: Measured,
}

impl Question {
    /// Computes the metrics that need no model, and adds the saved rubric score if there is one.
    pub fn new(recipe: &Recipe, mut example: Example, response: Option<Response>, rubric_score: Option<f64>) -> Self {
        let mut measured = match &response {
            Some(response) => Measured::new(recipe, &example, response),
            None => Measured { domain: example.domain.clone(), ..Measured::default() },
        };
        if let Some(score) = rubric_score {
            measured.values.insert("rubric".to_owned(), score);
        }
        // Profiles are large, and no later metric reads them.
        example.profile = Vec::new();
        Self { example, response, measured }
    }
}
