//! `forage doctor`: describes this machine, plans a recipe's memory, and checks a device.

use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::output::{print, table};
use forage_core::recipe::{JudgeBackend, Recipe, Use};
use forage_data::RecipeSource;
use forage_diagnostics::check::{self, Check};
use forage_diagnostics::machine::Machine;
use forage_diagnostics::plan::{Capacity, Planner, RolePlan};
use forage_roles::intake::require_devices;
use serde::Serialize;
use serde_json::{Value, json};

/// The card that is planned for when this machine has no GPU of a known size.
const USUAL_CARD_GB: f64 = 80.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML recipe, whose roles' memory is estimated from its models' configs
    recipe: Option<PathBuf>,
    /// Override a recipe key
    #[arg(long, value_name = "KEY=VALUE", requires = "recipe")]
    set: Vec<String>,
    /// How many ranks the learner has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    ranks: u16,
    /// The job is to start from another's checkpoint, which it keeps as its reference
    #[arg(long, requires = "recipe")]
    branch: bool,
    /// Plan for other machines, with GPUs of this size
    #[arg(long, value_name = "GB", requires = "recipe")]
    card_gb: Option<u16>,
    /// Compare this device's log-probabilities and gradients with the CPU's
    #[arg(long, value_name = "DEVICE")]
    check: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// All that the command prints.
#[derive(Serialize)]
struct Report {
    machine: Machine,
    /// The roles of a cluster. It is empty without a recipe.
    roles: Vec<RolePlan>,
    /// The actor and the learner in one process, as under `forage train`.
    embedded: Option<RolePlan>,
    checks: Vec<Check>,
}

pub async fn run(arguments: Arguments) -> Result<(), Failure> {
    let mut report = Report { machine: Machine::this(), roles: Vec::new(), embedded: None, checks: Vec::new() };
    let recipe = load_recipe(&arguments)?;
    let planned = match &recipe {
        Some(recipe) => report.plan(recipe, &arguments).await,
        None => Ok(()),
    };
    // With --card-gb the recipe is meant for other machines, so this one need not have its devices.
    let local_recipe = if arguments.card_gb.is_none() { recipe.as_ref() } else { None };

    // An unsupported GPU comes before any other cause, because CUDA's own errors would not name the requirement.
    let asks_about_gpu = local_recipe.is_some_and(uses_gpu) || arguments.check.as_deref().is_some_and(is_gpu);
    let unmet_requirements = report.machine.unmet_gpu_requirements();
    if asks_about_gpu && !unmet_requirements.is_empty() {
        print(report.render(&arguments));
        return Err(Failure::run(unmet_requirements.join("; ")));
    }

    planned?;
    if let Some(device) = &arguments.check {
        report.checks = check::run(device).await?;
    }
    print(report.render(&arguments));

    if let Some(recipe) = local_recipe
        && let Err(cause) = require_devices(recipe)
    {
        return Err(Failure::input(format!("{cause}. To plan for other machines, give --card-gb")));
    }
    if let Some(plan) = report.roles.iter().find(|plan| !plan.fits) {
        return Err(Failure::run(format!("the {} does not fit", plan.role)));
    }
    if let Some(check) = report.checks.iter().find(|check| !check.passes()) {
        return Err(Failure::run(format!("the device differs from the CPU: {}", check.name)));
    }
    Ok(())
}

fn load_recipe(arguments: &Arguments) -> Result<Option<Recipe>, Failure> {
    let Some(path) = &arguments.recipe else {
        return Ok(None);
    };
    let mut recipe = RecipeSource::Toml(path).load(&arguments.set, Use::Settings)?;
    if arguments.branch {
        // A branch holds a reference beside the pretrained model. So does a job with a warm start, which stands in.
        recipe.warm_start.steps += 1;
    }
    Ok(Some(recipe))
}

fn is_gpu(device: &str) -> bool {
    device == "cuda" || device.starts_with("cuda:")
}

/// Whether any of the recipe's roles computes on a GPU.
fn uses_gpu(recipe: &Recipe) -> bool {
    let encoder_does = recipe.retrieval.needs_encoder() && is_gpu(&recipe.retrieval.device);
    let judge_does = recipe.judges().any(|(_, judge)| judge.backend != JudgeBackend::Openai && is_gpu(&judge.device));
    is_gpu(&recipe.model.device) || encoder_does || judge_does
}

impl Report {
    /// Adds what each of the recipe's roles needs.
    async fn plan(&mut self, recipe: &Recipe, arguments: &Arguments) -> Result<(), Failure> {
        if recipe.model.name.is_empty() {
            return Err(Failure::input("model.name is missing: give a hub id or a folder"));
        }
        let capacity = match arguments.card_gb {
            Some(card_gb) => Capacity { card_gb: card_gb.into(), host_gb: None },
            None => Capacity {
                card_gb: self.machine.gpus.iter().find_map(|gpu| gpu.memory_gb).unwrap_or(USUAL_CARD_GB),
                host_gb: self.machine.memory_gb,
            },
        };
        let planner = Planner::new(recipe, capacity).await?;
        self.roles = planner.roles(recipe, arguments.ranks.into());
        self.embedded = Some(planner.embedded(recipe));
        Ok(())
    }

    fn render(&self, arguments: &Arguments) -> String {
        if arguments.json { json!(self).to_string() } else { self.paragraphs().join("\n\n") }
    }

    fn paragraphs(&self) -> Vec<String> {
        let mut paragraphs = vec![machine_table(&self.machine)];
        for sentence in self.machine.unmet_gpu_requirements() {
            paragraphs.push(format!("{sentence}."));
        }
        if let Some(embedded) = &self.embedded {
            paragraphs.push(roles_table(&self.roles, embedded));
        }
        paragraphs.extend(self.roles.iter().filter(|plan| !plan.fits).map(advice));
        if !self.checks.is_empty() {
            paragraphs.push(table(&["CHECK", "ERROR", "TOLERANCE"], self.checks.iter().map(check_row)));
        }
        paragraphs
    }
}

fn machine_table(machine: &Machine) -> String {
    let facts = json!(machine);
    let mut rows = Vec::new();
    for (name, value) in facts.as_object().into_iter().flatten() {
        let text = match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        rows.push(vec![name.clone(), text]);
    }
    table(&[], rows)
}

fn roles_table(roles: &[RolePlan], embedded: &RolePlan) -> String {
    let mut rows: Vec<_> = roles.iter().map(|plan| role_row(plan.role, plan)).collect();
    rows.push(role_row("actor and learner in `train`", embedded));
    table(&["ROLE", "PROCESSES", "GPU GB", "HOST GB", "SCRATCH GB", "FITS"], rows)
}

fn role_row(name: &str, plan: &RolePlan) -> Vec<String> {
    vec![
        name.to_owned(),
        plan.processes.to_string(),
        format!("{:.1}", plan.gpu_gb),
        format!("{:.1}", plan.host_gb),
        format!("{:.1}", plan.scratch_disk_gb),
        if plan.fits { "yes" } else { "no" }.to_owned(),
    ]
}

/// What to do about a role that does not fit.
fn advice(plan: &RolePlan) -> String {
    let role = plan.role;
    if plan.remedies.is_empty() {
        format!("No single change makes the {role} fit. Combine several, or choose a smaller model.")
    } else {
        format!("For the {role} to fit, do one of these:\n  {}", plan.remedies.join("\n  "))
    }
}

fn check_row(check: &Check) -> Vec<String> {
    vec![check.name.clone(), format!("{:.1e}", check.error), format!("{:.0e}", check.tolerance)]
}
