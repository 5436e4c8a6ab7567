//! How commands find their recipe and the files that it names.

use std::path::{Path, PathBuf};

use forage_core::job::JobSpec;
use forage_core::prompts::Prompts;
use forage_core::recipe::{ADAPTER_FILES, Recipe, Use};
use forage_data::{DataError, RecipeSource, read_text};

use crate::failure::Failure;

/// For commands that read only a few of a recipe's keys.
#[derive(clap::Args)]
pub struct Settings {
    /// Take the settings from a TOML recipe
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Override a recipe key
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Settings {
    /// `flags` are a command's own shorthands for recipe keys.
    pub fn load(&self, flags: &[(&str, Option<&str>)]) -> Result<Recipe, Failure> {
        let source = self.recipe.as_deref().map_or(RecipeSource::Defaults, RecipeSource::Toml);
        Ok(source.load(&with_flags(&self.set, flags), Use::Settings)?)
    }
}

pub fn with_flags(overrides: &[String], flags: &[(&str, Option<&str>)]) -> Vec<String> {
    let given = flags.iter().filter_map(|(key, value)| Some(format!("{key}={}", (*value)?)));
    overrides.iter().cloned().chain(given).collect()
}

/// The recipe that uses, and does not train, what a run trained or what a TOML recipe names.
pub fn of_policy(source: &Path, overrides: &[String], purpose: Use) -> Result<Recipe, Failure> {
    let (manifest, export) = (source.join("manifest.json"), source.join("export"));
    let (recipe, trained) = match source.is_dir() {
        true if !export.is_dir() => {
            let cause = "it holds no finished run with trained weights. For an untrained model, give its recipe";
            return Err(Failure::input(format!("{}: {cause}", source.display())));
        }
        true => (RecipeSource::Manifest(&manifest), export.to_str()),
        false => (RecipeSource::Toml(source), None),
    };
    let key = if export.join(ADAPTER_FILES[0]).exists() { "model.adapter" } else { "model.name" };
    Ok(recipe.load(&[&with_flags(&[], &[(key, trained)]), overrides].concat(), purpose)?.without_training())
}

/// A local path, or the local copy of a file on the hub.
pub async fn locate(path: &Path) -> Result<PathBuf, DataError> {
    forage_hub::locate(path).await.map_err(|cause| DataError::in_file(path, cause))
}

/// With the recipe's prompts read and checked.
pub fn spec(recipe: Recipe) -> Result<JobSpec, Failure> {
    let prompts =
        Prompts::new(&recipe, |path| read_text(path).map_err(|error| error.to_string())).map_err(Failure::input)?;
    Ok(JobSpec { prompts: prompts.sources().clone(), ..JobSpec::of_recipe(recipe) })
}
