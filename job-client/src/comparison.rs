//! Carries out a comparison's runs, here or on a cluster.

use std::path::Path;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_core::recipe::Recipe;
use forage_proto::v1::{Branch, SubmitJobRequest};
use forage_results::compare::ledger::{Ledger, Note};
use forage_results::compare::plan::Plan;
use forage_service::random_id;

use crate::client::Client;
use crate::submit::submit;
use crate::watch;

const LONGEST_JOB_NAME: usize = 100;

pub struct Runner<'a, Train> {
    pub plan: &'a Plan,
    pub ledger: &'a Ledger<'a>,
    pub cluster: Option<Client>,
    /// Trains a recipe on this machine, into a run's folder. It is used when there is no cluster.
    pub train: Train,
    pub progress: &'a Progress,
}

impl<Train: AsyncFn(Recipe, &Path) -> Result<(), Failure>> Runner<'_, Train> {
    /// A run that fails does not stop the others.
    pub async fn run(&self, chosen: &[usize], at_once: usize) -> Result<(), Failure> {
        let (pending, mut failures) =
            (Vec::from_iter(chosen.iter().copied().filter(|&index| !self.ledger.is_finished(index))), Vec::new());
        for (place, &index) in pending.iter().enumerate() {
            let name = self.plan.runs[index].folder.display();
            self.progress.say(&format!("Run {} of {}: {name}", place + 1, pending.len()));
            let later = &pending[place + 1..pending.len().min(place + at_once)];
            if let Err(failure) = self.complete(index, later).await {
                self.progress.finish();
                self.progress.say(&format!("{name}: {failure}"));
                failures.push((name.to_string(), failure));
            }
        }
        let names = Vec::from_iter(failures.iter().map(|(name, _)| name.as_str()));
        let message = format!("{} of {} runs did not finish: {}", names.len(), chosen.len(), names.join(", "));
        match failures.iter().all(|(_, failure)| matches!(failure, Failure::Input(_))) {
            _ if failures.is_empty() => Ok(()),
            true => Err(Failure::input(message)),
            false => Err(Failure::run(message)),
        }
    }

    async fn complete(&self, index: usize, later: &[usize]) -> Result<(), Failure> {
        match &self.cluster {
            None => {
                self.begin(index)?;
                self.train_here(index).await?
            }
            Some(client) => {
                let id = self.submit(client, index).await?;
                for &next in later {
                    // What is wrong with one of these is said in its own turn.
                    drop(self.submit(client, next).await);
                }
                watch::follow(client, &id, Some(&self.ledger.folder(index)), self.progress).await?;
            }
        }
        let (note, fingerprint) = (self.ledger.note(index).unwrap_or_default(), self.ledger.fingerprint(index));
        self.ledger.keep(index, &Note { fingerprint, finished: Some(random_id(8)), ..note })
    }

    /// An evaluation of other weights, or under other settings, starts afresh. Training is never thrown away.
    fn begin(&self, index: usize) -> Result<Note, Failure> {
        let (ledger, run) = (self.ledger, &self.plan.runs[index]);
        if run.source.is_some_and(|source| !ledger.is_finished(source)) {
            return Err(Failure::input("the run whose weights it takes has not finished"));
        }
        let (fresh, folder) = (ledger.fresh_note(index), ledger.folder(index));
        match ledger.note(index) {
            Some(note) if note.fingerprint == fresh.fingerprint => return Ok(note),
            Some(_) if run.source.is_some() && !has_trained(&folder) => {
                std::fs::remove_dir_all(&folder).map_err(|cause| Failure::in_file(&folder, cause))?
            }
            Some(Note { job_id: Some(id), .. }) => {
                return Err(Failure::input(format!(
                    "job {id} has other settings. Restore them, or remove the run's folder"
                )));
            }
            Some(Note { models, .. }) if models != fresh.models && folder.join("manifest.json").exists() => {
                let old = Vec::from_iter(models.into_iter().filter(|model| !fresh.models.contains(model))).join(", ");
                return Err(Failure::input(format!(
                    "it was begun with other models ({old}). Restore them, or remove the run's folder"
                )));
            }
            // A run here says for itself which changes it can go on with.
            Some(note) if self.cluster.is_none() && note.models == fresh.models => return Ok(note),
            _ => {}
        }
        ledger.keep(index, &fresh).map(|()| fresh)
    }

    async fn train_here(&self, index: usize) -> Result<(), Failure> {
        let mut recipe = self.plan.runs[index].recipe.clone();
        if let Some(source) = self.plan.runs[index].source {
            let export = std::path::absolute(self.ledger.folder(source).join("export")).map_err(Failure::run)?;
            match recipe.tunes_fully() {
                true => recipe.model.name = export.display().to_string(),
                false => recipe.model.adapter = Some(export),
            }
        }
        (self.train)(recipe, &self.ledger.folder(index)).await
    }

    async fn submit(&self, client: &Client, index: usize) -> Result<String, Failure> {
        let (run, mut note) = (&self.plan.runs[index], self.begin(index)?);
        if let Some(id) = note.job_id {
            return Ok(id);
        }
        let source = run.source.map(|source| self.ledger.note(source).and_then(|note| note.job_id));
        if self.ledger.folder(index).join("state").exists() || source == Some(None) {
            return Err(Failure::input("it was begun on this machine, so it cannot go on with --cluster"));
        }
        let request = SubmitJobRequest {
            request_id: note.request_id.get_or_insert_with(|| random_id(16)).clone(),
            name: run.folder.display().to_string().chars().take(LONGEST_JOB_NAME).collect(),
            evaluate_only: run.recipe.final_version() == 0,
            branch: source.flatten().map(|job_id| Branch { job_id, checkpoint: None }),
            ..SubmitJobRequest::default()
        };
        self.ledger.keep(index, &note)?;
        let mut recipe = run.recipe.clone();
        // A branch's weights already hold the adapter that its source began from.
        recipe.model.adapter.take_if(|_| run.source.is_some());
        let id = submit(client, &recipe, request, self.progress).await?;
        self.ledger.keep(index, &Note { job_id: Some(id.clone()), ..note }).map(|()| id)
    }
}

fn has_trained(folder: &Path) -> bool {
    folder.join("metrics.jsonl").metadata().is_ok_and(|file| file.len() > 0)
}
