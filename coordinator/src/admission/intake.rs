//! The check of a recipe against its data and its models, which the program that runs the coordinator supplies.

use std::sync::Arc;

use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;
use forage_data::ExampleFile;
use futures::future::BoxFuture;

/// Checks a recipe and reads its data, or returns a message for the user. It is supplied from outside because it needs
/// a tokenizer, which this crate does not depend on. It may block its thread.
pub type Intake = Arc<dyn Fn(Recipe) -> BoxFuture<'static, Result<Prepared, String>> + Send + Sync>;

/// A recipe that has passed the intake, with its data.
pub struct Prepared {
    pub spec: JobSpec,
    /// The training examples.
    pub train: ExampleFile,
    /// The held-out examples.
    pub eval: ExampleFile,
    /// The weights of `model.adapter`, if the recipe names one.
    pub adapter: Option<Vec<u8>>,
}
