//! Submits a job to a cluster.

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_core::recipe::Recipe;
use forage_proto::v1::SubmitJobRequest;
use serde_json::json;

use crate::client::{Client, call};
use crate::upload;

/// Uploads the recipe's local files, submits `request` with the recipe and those files, and returns the job's id.
pub async fn submit(
    client: &Client,
    recipe: &Recipe,
    request: SubmitJobRequest,
    progress: &Progress,
) -> Result<String, Failure> {
    let files = upload::upload_recipe_files(client, recipe, progress).await?;
    let request = SubmitJobRequest { files, recipe: json!(recipe).to_string(), ..request };
    progress.status("submitting");
    let submitted = call!(client, submit_job, request.clone()).await?;
    for notice in &submitted.notices {
        progress.say(notice);
    }
    progress.finish();
    Ok(submitted.job.unwrap_or_default().id)
}
