//! Has a model make each question stand without its conversation.

use std::path::PathBuf;
use std::sync::Arc;

use forage_actor::rewrite;
use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_common::settings::{self, Settings, locate};
use forage_core::episode::Protocol;
use forage_core::example::Example;
use forage_core::recipe::Recipe;
use forage_data::{Shelf, for_each_example};
use forage_model::decoder::Decoder;
use forage_model::engine::{Engine, Policy};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::text::ChatTokenizer;
use futures::{StreamExt, TryStreamExt, stream};

/// Stands in the place of a model's name where there was no conversation to resolve.
const COPIED: &str = "(the question itself)";

#[derive(clap::Args)]
pub struct Arguments {
    file: PathBuf,
    /// The model that writes them: a hub id or a folder [default: the recipe's model.name]
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    settings: Settings,
}

/// Hands each row to `emit`, in the order of the file.
pub async fn run(
    arguments: Arguments,
    progress: &Progress,
    mut emit: impl FnMut(&Example) -> Result<(), String>,
) -> Result<(), Failure> {
    let recipe = arguments.settings.load(&[("model.name", arguments.model.as_deref())])?;
    if recipe.model.name.is_empty() {
        return Err(Failure::input("choose the model that writes the rewrites with --model"));
    }
    // Read whole first, so that a bad row is found before the slow work.
    let mut shelf = Shelf::new().map_err(Failure::run)?;
    for_each_example(&locate(&arguments.file).await?, |example| {
        shelf.push(&example).map_err(|cause| cause.to_string())
    })?;
    let writer = Writer::load(recipe).await?;

    let complete = async |index| writer.complete(shelf.get(index).map_err(Failure::run)?).await;
    let mut examples = stream::iter(0..shelf.len()).map(complete).buffered(writer.recipe.actor.concurrent_tasks);
    let (mut filled, mut left) = (0, 0);
    progress.count("rewriting", shelf.len() as u64);
    while let Some((example, is_new)) = examples.try_next().await? {
        (filled, left) = (filled + usize::from(is_new), left + usize::from(example.rewrite.is_none()));
        emit(&example).map_err(Failure::run)?;
        progress.advance();
    }
    progress.say(&format!("Filled in {filled} rewrites in {} rows. {left} rows still have none.", shelf.len()));
    Ok(())
}

struct Writer {
    recipe: Recipe,
    protocol: Arc<Protocol>,
    engine: Engine,
}

impl Writer {
    async fn load(recipe: Recipe) -> Result<Self, Failure> {
        let (prompts, placement) =
            (settings::spec(recipe.clone())?.prompts().map_err(Failure::input)?, Placement::of(&recipe.model)?);
        let folder = ModelFolder::find(&recipe.model.name, &recipe.model.revision).await?;
        let protocol = Protocol::new(&recipe, prompts.into(), Arc::new(ChatTokenizer::load(&folder)?));
        let protocol = Arc::new(protocol.map_err(Failure::input)?);
        let engine = Engine::for_recipe(&recipe, Decoder::open(folder, placement).await?, recipe.actor.kv_cache_mb)?;
        Ok(Self { recipe, protocol, engine })
    }

    /// Also says whether the rewrite is new.
    async fn complete(&self, example: Example) -> Result<(Example, bool), Failure> {
        let (rewrite, author) = match &example {
            Example { rewrite: Some(_), .. } => (None, ""),
            Example { history, question, .. } if history.is_empty() => (Some(question.clone()), COPIED),
            _ => (
                rewrite(&self.engine, &self.protocol, &Policy::PRETRAINED, &example).await.map_err(Failure::run)?,
                self.recipe.model.name.as_str(),
            ),
        };
        Ok(match rewrite {
            Some(_) => (Example { rewrite, rewrite_model: Some(author.to_owned()), ..example }, true),
            None => (example, false),
        })
    }
}
