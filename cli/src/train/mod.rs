//! `forage train`: checks the input, starts the five services on loopback, and watches the job. It has no training
//! loop of its own.

mod folder;
mod inputs;
mod manifest;
mod progress;
mod report;
mod results;
mod services;
mod summary;

use std::path::{Path, PathBuf};

use forage_coordinator::journal::Problem;
use forage_coordinator::{CoordinatorError, Job};
use tokio::signal::unix::{SignalKind, signal};

use self::folder::RunFolder;
use self::inputs::Inputs;
use self::progress::Progress;
use self::results::Recorder;
use self::services::Services;
use crate::failure::Failure;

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

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    forage_model::shim::keep_freed_memory();
    let progress = Progress::new();
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::run)?;
    // On a task of its own, so that a signal is heard even while it loads something large.
    let outcome = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::run)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(Failure::run)?;
        // What was acknowledged is already on disk, so stopping has nothing to wait for.
        tokio::select! {
            outcome = tokio::spawn(train(arguments, progress.clone())) => outcome.map_err(Failure::run)?,
            _ = interrupt.recv() => Err(Failure::Interrupted),
            _ = terminate.recv() => Err(Failure::Interrupted),
        }
    });
    progress.finish();
    runtime.shutdown_background();
    outcome
}

async fn train(arguments: Arguments, progress: Progress) -> Result<(), Failure> {
    let recipe = forage_data::load_recipe(&arguments.recipe, &arguments.set)?;
    let (inputs, examples, corpus) = Inputs::check(recipe, &progress).await?;
    if arguments.dry_run {
        progress.finish();
        summary::print(&format!("{:#}", manifest::manifest(&inputs)));
        return Ok(());
    }

    let models = services::load_models(&inputs, corpus, &progress).await?;
    let out = arguments.out.unwrap_or_else(|| Path::new("runs").join(arguments.recipe.file_stem().unwrap_or_default()));
    let folder = RunFolder::claim(out)?;
    let job = Job::open(&folder.state(), &manifest::identity(&inputs), inputs.recipe.clone(), examples)
        .map_err(open_failure)?;
    let mut recorder = Recorder::start(&inputs, &folder, &progress, job.reports())?;
    let mut services = Services::start(&inputs, models, job).await?;

    let coordinator = services.coordinator();
    let policy = tokio::select! {
        policy = recorder.follow(&coordinator) => policy?,
        failure = services.failure() => return Err(failure),
    };
    if let Some(policy) = policy {
        folder.export(&inputs, &forage_service::artifacts::download(&coordinator, &policy.artifact).await?)?;
    }
    folder.write("report.html", report::render(&inputs.recipe, recorder.history())?.as_bytes())?;
    progress.finish();
    summary::print(&summary::render(recorder.history(), folder.path()));
    Ok(())
}

fn open_failure(error: CoordinatorError) -> Failure {
    match &error {
        CoordinatorError::Journal(journal) if matches!(journal.problem, Problem::Io(_)) => Failure::run(error),
        CoordinatorError::Store(_) => Failure::run(error),
        _ => Failure::input(error),
    }
}
