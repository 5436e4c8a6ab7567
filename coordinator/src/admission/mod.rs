//! Turns a submission into a job: checks it, stores its data, and queues it.

mod branch;
mod queue;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use forage_core::job::JobSpec;
use forage_core::recipe::{ADAPTER_FILES, Recipe, Use};
use forage_core::task::{Artifact, Checkpoint, Weights, sha256};
use forage_data::{RecipeSource, Shelf};
use forage_proto::v1::{Branch, SubmitJobRequest};
use forage_service::artifacts::receive;
use forage_service::auth::Caller;
use forage_service::random_id;
use forage_service::retry::is_outage;
use forage_service::wire::Wire;
use futures::future::BoxFuture;
use prost::Message;
use tonic::Status;

use self::branch::adopt_shape;
pub(crate) use self::queue::Submissions;
use crate::Leader;
use crate::datasets::{self, local_failure};
use crate::service::visible;
use crate::state::{Cluster, Hold, Job, Record};

const LONGEST_NAME: usize = 100;
const MOST_OVERRIDES: usize = 200;
const LARGEST_RECIPE: usize = 64 << 10;
/// The coordinator holds a job's spec and open tasks in memory, and every snapshot holds them too.
const LARGEST_SPEC: usize = 512 << 10;
const MOST_OPEN_TASKS: usize = 20_000;
const MOST_ROWS_LISTED: usize = 1000;

/// A recipe that has been checked against its data and its models.
pub struct Prepared {
    pub spec: JobSpec,
    pub train: Shelf,
    pub eval: Shelf,
    /// The weights of `model.adapter`.
    pub adapter: Option<Vec<u8>>,
}

/// Checks a recipe, which takes a tokenizer and so is not this crate's to do. It may block its thread.
pub type Intake = Arc<dyn Fn(Recipe) -> BoxFuture<'static, Result<Prepared, String>> + Send + Sync>;

type Files = BTreeMap<String, Artifact>;

fn uploads_of(key: &str) -> Vec<String> {
    match key {
        "model.adapter" => ADAPTER_FILES.map(|file| format!("{key}/{file}")).into(),
        "retrieval.index" => Vec::new(),
        _ => vec![key.to_owned()],
    }
}

impl Leader {
    /// Returns the job's id, which follows from the caller and the request's id.
    pub(crate) async fn submit(&self, caller: &Caller, request: SubmitJobRequest) -> Result<String, Status> {
        let request_id = Some(request.request_id.clone()).filter(|id| !id.is_empty()).unwrap_or_else(|| random_id(16));
        let id = sha256(format!("{} {request_id}", caller.name).as_bytes())[..16].to_owned();
        let request_sha256 = sha256(&request.encode_to_vec());
        let mut recipe = parse(&request)?;
        let files: Files = request
            .files
            .into_iter()
            .map(|(key, file)| Ok((key, Artifact::from_wire(file)?)))
            .collect::<Result<_, Status>>()?;
        let uploads = files.values().cloned().collect();
        let record =
            Record { name: request.name, owner: caller.name.clone(), request_sha256, uploads, ..Record::default() };
        if self.ledger.read(|cluster| self.is_repeat(cluster, &id, &record)).await? {
            return Ok(id);
        }
        self.check_reach(&recipe, &files)?;
        if let Some(branch) = &request.branch {
            self.ledger.read(|cluster| adopt_shape(visible(cluster, caller, &branch.job_id)?, &mut recipe)).await?;
        }

        let _place = self.submissions.enter(&id)?;
        let _turn = self.submissions.turns.acquire().await;
        let prepared = self.prepare(&caller.name, recipe, &files).await?;
        if self.ledger.read(|cluster| self.is_repeat(cluster, &id, &record)).await? {
            return Ok(id.clone());
        }
        let admitted =
            self.store_and_admit(&id, record.clone(), prepared, files.get("retrieval.corpus"), request.branch).await;
        // After an outage the caller tries again. Otherwise what was stored must not stay behind with no job to delete.
        if admitted.as_ref().is_err_and(|status| !is_outage(status)) {
            self.ledger
                .change(|cluster, now| cluster.abandon(&id, Record { uploads: [].into(), ..record }, now))
                .await?;
            self.purge(&id).await?;
        }
        admitted.map(|()| id.clone())
    }

    async fn store_and_admit(
        &self,
        id: &str,
        mut record: Record,
        mut prepared: Prepared,
        corpus: Option<&Artifact>,
        branch: Option<Branch>,
    ) -> Result<(), Status> {
        if let Some(branch) = branch {
            let (initial, parts) = self.copy_checkpoint(id, &branch, prepared.spec.recipe.train.steps > 0).await?;
            (record.initial, record.initial_parts) = (Some(initial), parts);
        }
        if let Some(corpus) = corpus {
            self.settings.store.blobs(id).copy_from(&self.settings.store.uploads(&record.owner), corpus).await?;
            prepared.spec.corpus = Some(corpus.clone());
        }
        self.admit(id, record, prepared).await
    }

    /// Stores a prepared job's data, and queues it.
    pub async fn admit(
        &self,
        id: &str,
        mut record: Record,
        Prepared { mut spec, train, eval, adapter }: Prepared,
    ) -> Result<(), Status> {
        let blobs = self.settings.store.blobs(id);
        (record.train, record.eval) = (datasets::store(&blobs, train).await?, datasets::store(&blobs, eval).await?);
        if let Some(adapter) = adapter {
            record.initial =
                Some(Checkpoint { weights: Weights { version: 0, artifact: blobs.put(adapter).await? }, state: None });
        }
        spec.initial_weights = record.initial.as_ref().map(|initial| initial.weights.artifact.clone());
        record.submitted_at = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs());
        self.ledger
            .decide(|cluster, now| self.is_repeat(cluster, id, &record).map(|_| cluster.submit(id, record, spec, now)))
            .await
    }

    /// Gives a job a spec under which its past steps mean the same, and lifts any hold on it.
    pub async fn carry_on(&self, id: &str, spec: Arc<JobSpec>) -> Result<(), Status> {
        self.ledger
            .decide(|cluster, now| Ok(cluster.amend(id, spec, now).and_then(|()| cluster.resume(id, now))?))
            .await
    }

    /// Fails if the id is taken by another request, or if the owner has too many jobs for a new one.
    fn is_repeat(&self, cluster: &Cluster, id: &str, record: &Record) -> Result<bool, Status> {
        let (most, unfinished) = (
            self.settings.most_jobs,
            cluster.jobs().filter(|(_, job)| {
                job.record.owner == record.owner && job.hold != Some(Hold::Cancelled) && !job.is_finished()
            }),
        );
        match cluster.all_jobs().get(id) {
            Some(job) if job.record.request_sha256 == record.request_sha256 => Ok(true),
            Some(_) => Err(Status::already_exists(format!(
                "that request id is job {id}'s, which was submitted with other content"
            ))),
            None if unfinished.count() >= most => Err(Status::resource_exhausted(format!(
                "you already have {most} jobs that are neither finished nor cancelled"
            ))),
            None => Ok(false),
        }
    }

    fn check_reach(&self, recipe: &Recipe, files: &Files) -> Result<(), Status> {
        let mut refusals = self.settings.allowed.refusals(recipe, |key| is_uploaded(key, files));
        if !refusals.is_empty() {
            refusals.dedup();
            return Err(Status::permission_denied(refusals.join("\n")));
        }
        let usable: Vec<String> = recipe
            .paths()
            .into_iter()
            .filter(|(key, _)| is_uploaded(key, files))
            .flat_map(|(key, _)| uploads_of(key))
            .collect();
        match files.keys().find(|key| !usable.contains(key)) {
            Some(key) => {
                Err(Status::invalid_argument(format!("files has {key:?}, which stands for no path of the recipe")))
            }
            None => Ok(()),
        }
    }

    /// Runs the intake on local copies of the uploads. The user only ever sees the paths that they wrote.
    async fn prepare(&self, owner: &str, mut recipe: Recipe, files: &Files) -> Result<Prepared, Status> {
        let (scratch, uploads, written) =
            (tempfile::tempdir().map_err(local_failure)?, self.settings.store.uploads(owner), recipe.paths());
        for (key, artifact) in files {
            let path = scratch.path().join(key);
            let file = fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| File::create(&path))
                .map_err(local_failure)?;
            receive(uploads.get_stream(artifact).await?, artifact, file).await?;
        }
        recipe
            .paths_mut()
            .into_iter()
            .filter(|(key, _)| is_uploaded(key, files))
            .for_each(|(key, path)| *path = scratch.path().join(key));
        let as_text = |path: &Path| path.display().to_string();
        let as_written = |text: &String| {
            written.iter().fold(text.clone(), |text, (key, path)| {
                text.replace(&as_text(&scratch.path().join(key)), &as_text(path))
            })
        };

        let (intake, runtime) = (self.settings.intake.clone(), tokio::runtime::Handle::current());
        let prepared = tokio::task::spawn_blocking(move || runtime.block_on(intake(recipe))).await;
        let mut prepared = prepared
            .map_err(|_| Status::internal("checking the recipe crashed"))?
            .map_err(|cause| Status::invalid_argument(as_written(&cause)))?;
        prepared.spec.notices = prepared.spec.notices.iter().map(as_written).collect();
        prepared
            .spec
            .recipe
            .paths_mut()
            .into_iter()
            .zip(&written)
            .for_each(|((_, path), (_, original))| original.clone_into(path));
        if prepared.spec.set_aside.len() > MOST_ROWS_LISTED {
            prepared.spec.set_aside.truncate(MOST_ROWS_LISTED);
            prepared
                .spec
                .notices
                .push(format!("set_aside.jsonl will list only the first {MOST_ROWS_LISTED} of those rows"));
        }
        if serde_json::json!(prepared.spec).to_string().len() > LARGEST_SPEC {
            return Err(Status::invalid_argument(format!(
                "a job's recipe, prompts and set-aside ids are limited to {LARGEST_SPEC} bytes"
            )));
        }
        Ok(prepared)
    }
}

fn is_uploaded(key: &str, files: &Files) -> bool {
    let needed = uploads_of(key);
    !needed.is_empty() && needed.iter().all(|each| files.contains_key(each))
}

fn parse(request: &SubmitJobRequest) -> Result<Recipe, Status> {
    let SubmitJobRequest { name, recipe, overrides, evaluate_only, .. } = request;
    if name.chars().count() > LONGEST_NAME || name.contains(char::is_control) {
        return Err(Status::invalid_argument(format!("name must be one line of at most {LONGEST_NAME} characters")));
    }
    if overrides.len() > MOST_OVERRIDES
        || overrides.iter().chain([recipe]).map(String::len).sum::<usize>() > LARGEST_RECIPE
    {
        return Err(Status::invalid_argument(format!(
            "a recipe is limited to {LARGEST_RECIPE} bytes and {MOST_OVERRIDES} overrides"
        )));
    }
    let recipe =
        RecipeSource::Text(recipe).load(overrides, if *evaluate_only { Use::Evaluation } else { Use::Training });
    let recipe = recipe.map_err(|mistakes| Status::invalid_argument(mistakes.to_string()))?;
    if Job::most_open_tasks(&recipe) > MOST_OPEN_TASKS {
        let advice = "lower train.groups_per_step, train.max_lag or warm_start.batch_size";
        return Err(Status::invalid_argument(format!(
            "a job may have {MOST_OPEN_TASKS} groups open at once: {advice}"
        )));
    }
    Ok(if *evaluate_only { recipe.without_training() } else { recipe })
}
