//! Reads the job's id and recipe from a submission, and checks the limits that need no data.

use forage_core::recipe::{Recipe, Use};
use forage_core::task::sha256;
use forage_data::RecipeSource;
use forage_proto::v1::SubmitJobRequest;
use forage_rpc::auth::Caller;
use forage_rpc::random_id;
use tonic::Status;

use crate::state::Job;

const JOB_ID_DIGITS: usize = 16;
const MAX_NAME_CHARS: usize = 100;
const MAX_OVERRIDES: usize = 200;
const MAX_RECIPE_BYTES: usize = 64 << 10;
/// Open tasks are limited because the coordinator holds them in memory, and every snapshot holds them too.
const MAX_OPEN_TASKS: usize = 20_000;

/// The job's id follows from the caller and the request's id, so a repeated request finds the job that it made before.
pub(super) fn job_id_for(caller: &Caller, request: &SubmitJobRequest) -> String {
    let request_id = if request.request_id.is_empty() { random_id(16) } else { request.request_id.clone() };
    let digest = sha256(format!("{} {request_id}", caller.name).as_bytes());
    digest[..JOB_ID_DIGITS].to_owned()
}

/// The request's recipe with its overrides applied.
pub(super) fn parse_recipe(request: &SubmitJobRequest) -> Result<Recipe, Status> {
    check_name(&request.name)?;
    check_recipe_size(request)?;
    let intended_use = if request.evaluate_only { Use::Evaluation } else { Use::Training };
    let recipe = RecipeSource::Text(&request.recipe)
        .load(&request.overrides, intended_use)
        .map_err(|mistakes| Status::invalid_argument(mistakes.to_string()))?;
    check_open_tasks(&recipe)?;
    if request.evaluate_only { Ok(recipe.without_training()) } else { Ok(recipe) }
}

fn check_name(name: &str) -> Result<(), Status> {
    if name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        return Err(Status::invalid_argument(format!("name must be one line of at most {MAX_NAME_CHARS} characters")));
    }
    Ok(())
}

fn check_recipe_size(request: &SubmitJobRequest) -> Result<(), Status> {
    let override_bytes: usize = request.overrides.iter().map(String::len).sum();
    if request.overrides.len() > MAX_OVERRIDES || request.recipe.len() + override_bytes > MAX_RECIPE_BYTES {
        let message = format!("a recipe is limited to {MAX_RECIPE_BYTES} bytes and {MAX_OVERRIDES} overrides");
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}

fn check_open_tasks(recipe: &Recipe) -> Result<(), Status> {
    if Job::most_open_tasks(recipe) > MAX_OPEN_TASKS {
        let advice = "lower train.groups_per_step, train.max_lag or warm_start.batch_size";
        let message = format!("a job may have {MAX_OPEN_TASKS} groups open at once: {advice}");
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}
