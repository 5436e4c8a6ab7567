//! `forage train`: checks the input, starts the five services on loopback, and watches the job. It has no training
//! loop of its own.

mod folder;
mod inputs;
mod lines;
mod manifest;
mod report;
mod results;
mod rows;
mod services;
mod summary;

use std::path::{Path, PathBuf};

use forage_coordinator::journal::Problem;
use forage_coordinator::{CoordinatorError, Job};

use self::folder::RunFolder;
pub use self::inputs::Inputs;
use self::results::{History, Recorder};
use self::services::{Models, Services};
use crate::failure::Failure;
use crate::output::print;
use crate::progress::Progress;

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
    let inputs = Inputs::check(forage_data::load_recipe(&arguments.recipe, &arguments.set)?, progress).await?;
    if arguments.dry_run {
        progress.finish();
        print(format!("{:#}", manifest::manifest(&inputs)));
        return Ok(());
    }
    let out = arguments.out.unwrap_or_else(|| Path::new("runs").join(arguments.recipe.file_stem().unwrap_or_default()));
    print(summary::render(&embedded(inputs, &out, progress).await?, &out));
    Ok(())
}

/// Runs the job in this process, or resumes it, and writes its results to `out`.
pub async fn embedded(inputs: Inputs, out: &Path, progress: &Progress) -> Result<History, Failure> {
    forage_model::shim::keep_freed_memory();
    let models = Models::load(&inputs, progress).await?;
    let folder = RunFolder::claim(out.to_owned())?;
    let job = Job::open(&folder.state(), &manifest::identity(&inputs), inputs.recipe.clone(), inputs.examples.clone())
        .map_err(open_failure)?;
    if let Some(adapter) = &inputs.adapter {
        job.start_from(adapter.clone()).await?;
    }
    let mut recorder = Recorder::start(&inputs, &folder, progress, job.reports())?;
    let mut services = Services::start(&inputs, models, job).await?;

    let coordinator = services.coordinator();
    let policy = tokio::select! {
        policy = recorder.follow(&coordinator) => policy?,
        failure = services.failure() => return Err(failure),
    };
    if let Some(policy) = policy.filter(|policy| policy.version > 0) {
        folder.export(&inputs, &forage_service::artifacts::download(&coordinator, &policy.artifact).await?)?;
    }
    folder.write("report.html", report::render(&inputs.recipe, &recorder.history)?.as_bytes())?;
    progress.finish();
    Ok(recorder.history)
}

fn open_failure(error: CoordinatorError) -> Failure {
    match &error {
        CoordinatorError::Journal(journal) if matches!(journal.problem, Problem::Io(_)) => Failure::run(error),
        CoordinatorError::Store(_) => Failure::run(error),
        _ => Failure::input(error),
    }
}
