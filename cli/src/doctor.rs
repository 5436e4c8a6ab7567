//! `forage doctor`.

use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::output::{print, table};
use forage_core::recipe::Use;
use forage_data::RecipeSource;
use forage_diagnostics::check::{self, Check};
use forage_diagnostics::machine::Machine;
use forage_diagnostics::plan::{Line, Planner, Room};
use forage_roles::intake::require_devices;
use serde_json::{Value, json};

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

pub async fn run(Arguments { recipe, set, ranks, branch, card_gb, check, json }: Arguments) -> Result<(), Failure> {
    let (machine, mut roles, mut embedded) = (Machine::this(), Vec::new(), None);
    let mut recipe = recipe.map(|path| RecipeSource::Toml(&path).load(&set, Use::Settings)).transpose()?;
    if let Some(recipe) = &mut recipe {
        // A warm start leaves a reference of its own just as a branch does.
        recipe.warm_start.steps += u32::from(branch);
        if recipe.model.name.is_empty() {
            return Err(Failure::input("model.name is missing: give a hub id or a folder"));
        }
        let here =
            Room { card: machine.gpus.first().map_or(USUAL_CARD_GB, |gpu| gpu.memory_gb), host: machine.memory_gb };
        let planner = Planner::new(recipe, card_gb.map_or(here, |card| Room { card: card.into(), host: None })).await?;
        (roles, embedded) = (planner.roles(recipe, ranks.into()), Some(planner.embedded(recipe)));
    }
    let checks = if let Some(device) = check { check::run(&device).await? } else { Vec::new() };
    print(match json {
        true => json!({"machine": machine, "roles": roles, "embedded": embedded, "checks": checks}).to_string(),
        false => describe(&machine, &roles, embedded.as_ref(), &checks),
    });

    let found = recipe.iter().filter(|_| card_gb.is_none()).try_for_each(require_devices);
    found.map_err(|cause| Failure::input(format!("{cause}. To plan for other machines, give --card-gb")))?;
    match (roles.iter().find(|line| !line.fits), checks.iter().find(|check| !check.passes())) {
        (Some(line), _) => Err(Failure::run(format!("the {} does not fit", line.role))),
        (_, Some(check)) => Err(Failure::run(format!("the device differs from the CPU: {}", check.name))),
        _ => Ok(()),
    }
}

fn describe(machine: &Machine, roles: &[Line], embedded: Option<&Line>, checks: &[Check]) -> String {
    let (facts, text) =
        (json!(machine), |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let mut parts =
        vec![table(&[], facts.as_object().into_iter().flatten().map(|(name, value)| vec![name.clone(), text(value)]))];
    if let Some(embedded) = embedded {
        let row = |line: &Line| {
            let name = if line.role == embedded.role { "actor and learner in `train`" } else { line.role };
            let sizes = [line.gpu_gb, line.host_gb, line.scratch_disk_gb].map(|size| format!("{size:.1}"));
            [&[name.into(), line.processes.to_string()][..], &sizes, &[if line.fits { "yes" } else { "no" }.into()]]
                .concat()
        };
        parts.push(table(
            &["ROLE", "PROCESSES", "GPU GB", "HOST GB", "SCRATCH GB", "FITS"],
            roles.iter().chain([embedded]).map(row),
        ));
    }
    parts.extend(roles.iter().filter(|line| !line.fits).map(|Line { role, remedies, .. }| match &remedies[..] {
        [] => format!("No single change makes the {role} fit. Combine several, or choose a smaller model."),
        remedies => format!("For the {role} to fit, do one of these:\n  {}", remedies.join("\n  ")),
    }));
    if !checks.is_empty() {
        let row = |check: &Check| {
            vec![check.name.clone(), format!("{:.1e}", check.error), format!("{:.0e}", check.tolerance)]
        };
        parts.push(table(&["CHECK", "ERROR", "TOLERANCE"], checks.iter().map(row)));
    }
    parts.join("\n\n")
}
