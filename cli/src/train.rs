//! `forage train`: checks the input, starts the five services on loopback, and watches the job. It has no training
//! loop of its own.

use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
use forage_roles::{embedded, intake};

use crate::summary;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML recipe
    recipe: PathBuf,
    /// Override a recipe key, such as train.steps=20
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The run's folder. Given again, the run resumes [default: runs/ and the recipe's name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Check the recipe, the data and the models' settings, print the manifest, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let prepared =
        intake::for_this_machine(forage_data::load_recipe(&arguments.recipe, &arguments.set)?, progress).await?;
    if arguments.dry_run {
        progress.finish();
        print(format!("{:#}", prepared.spec.manifest()));
        return Ok(());
    }
    let out = arguments.out.unwrap_or_else(|| Path::new("runs").join(arguments.recipe.file_stem().unwrap_or_default()));
    print(summary::render(&embedded::run(prepared, &out, progress).await?, &out));
    Ok(())
}
