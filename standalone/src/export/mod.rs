//! Writes a run's model as a Hugging Face model or a PEFT adapter, with a model card.

use std::fs;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_common::progress::Progress;
use forage_common::settings::with_flags;
use forage_core::recipe::{ADAPTER_FILES, Dtype, Recipe, Use};
use forage_data::{DataError, RecipeSource, read_text};
use forage_model::decoder::{Adapter, DecoderConfig, copy_text_files, read_peft, write_merged};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::{tensors, thread};
use minijinja::{Environment, context};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Arguments {
    /// A finished run's folder, or one that `forage job pull` wrote
    run: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[arg(long, default_value = "merged")]
    format: Format,
    /// Take the checkpoint with the best reward, instead of the last
    #[arg(long)]
    best: bool,
    /// The merged weights' precision. bf16 halves the size, and rounds small updates [default: the run's model.dtype]
    #[arg(long, value_parser = ["f32", "bf16"])]
    dtype: Option<String>,
    /// Where the base model is now, if it has moved
    #[arg(long, value_name = "NAME")]
    base: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A whole Hugging Face model
    Merged,
    /// A PEFT adapter
    Peft,
}

/// Returns the folder that it wrote.
pub async fn write(
    Arguments { run, out, format, best, dtype, base }: Arguments,
    progress: &Progress,
) -> Result<PathBuf, Failure> {
    // A run has no best/ when its last checkpoint is its best.
    let source = Some(run.join("best")).filter(|folder| best && folder.is_dir()).unwrap_or_else(|| run.join("export"));
    if !source.is_dir() {
        return Err(Failure::input(format!("{}: it holds no trained model", run.display())));
    }
    if out.is_file() || fs::read_dir(&out).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::input(format!("--out {}: it is not an empty folder", out.display())));
    }
    let (manifest, flags) = (
        run.join("manifest.json"),
        with_flags(&[], &[("model.dtype", dtype.as_deref()), ("model.name", base.as_deref())]),
    );
    let recipe = RecipeSource::Manifest(&manifest).load(&flags, Use::Settings)?;
    let manifest: Value =
        serde_json::from_str(&read_text(&manifest)?).map_err(|cause| DataError::in_file(&manifest, cause))?;
    let (name, revision) = (&recipe.model.name, manifest["model_revisions"]["policy"].as_str().unwrap_or("main"));
    let base = if recipe.tunes_fully() && format == Format::Peft {
        return Err(Failure::input("--format peft: the run trained every weight, so it has no adapter"));
    } else if recipe.tunes_fully() {
        ModelFolder::local(&source)
    } else if format == Format::Merged {
        ModelFolder::find(name, revision).await?
    } else {
        ModelFolder::find_settings(name, revision).await?
    };

    // Beside its place, so that the folder appears whole or not at all.
    let parent = std::path::absolute(&out).map_err(Failure::input)?.parent().map(Path::to_owned).unwrap_or_default();
    let staging = fs::create_dir_all(&parent)
        .and_then(|()| tempfile::Builder::new().prefix(".forage-export").tempdir_in(&parent));
    let staging = staging.map_err(|cause| Failure::in_file(&parent, cause))?;
    let partial = staging.path().join("model");
    write_file(
        &partial.join("README.md"),
        card(&run, &recipe, &manifest, format, source.ends_with("best"))?.as_bytes(),
    )?;
    progress.status("exporting");
    let (target, dtype) = (partial.clone(), recipe.model.dtype);
    thread::run("export", 0, move || write_model(&base, &source, format, dtype, &target)).await?;
    fs::rename(partial, &out).map_err(|cause| Failure::in_file(&out, cause))?;
    progress.finish();
    Ok(out)
}

fn write_model(base: &ModelFolder, source: &Path, format: Format, dtype: Dtype, out: &Path) -> Result<(), Failure> {
    let config = DecoderConfig::load(base)?;
    copy_text_files(base, out)?;
    if base.path == source {
        return Ok(write_merged(base, None, dtype, out)?);
    }
    let (lora, weights) = read_peft(source, &config)?;
    if format == Format::Peft {
        write_file(&out.join(ADAPTER_FILES[0]), read_text(&source.join(ADAPTER_FILES[0]))?.as_bytes())?;
        return write_file(&out.join(ADAPTER_FILES[1]), &weights);
    }
    Ok(write_merged(
        base,
        Some(&Adapter::from_tensors(&config, Placement::CPU, &lora, &tensors::from_bytes(&weights)?)?),
        dtype,
        out,
    )?)
}

/// It names no file and quotes no example, since a card is published and the data may be personal.
fn card(run: &Path, recipe: &Recipe, manifest: &Value, format: Format, is_best: bool) -> Result<String, Failure> {
    let evaluations = read_text(&run.join("eval.jsonl")).unwrap_or_default();
    let evaluations: Vec<Value> = evaluations.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let steps = read_text(&run.join("metrics.jsonl")).map(|text| text.lines().count()).ok();
    let base = Some(&recipe.model.name).filter(|_| manifest["model_revisions"]["policy"].is_string());
    let terms: Vec<String> = recipe.rewards.iter().map(|term| format!("{} × {}", term.weight, term.metric())).collect();
    let (is_adapter, is_personal) = (format == Format::Peft, recipe.retrieval.is_personal());
    let values = context! { recipe, manifest, evaluations, steps, base, terms, is_adapter, is_personal, is_best };
    Environment::new().render_str(include_str!("card.md"), values).map(|card| card + "\n").map_err(Failure::run)
}
