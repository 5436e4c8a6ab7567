//! Carries out a comparison's runs, on this machine or on a cluster.

use std::fs;
use std::path::Path;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_core::recipe::Recipe;
use forage_proto::v1::{Branch, SubmitJobRequest};
use forage_results::compare::plan::Plan;
use forage_results::compare::records::{RunRecord, RunRecords};
use forage_rpc::random_id;

use crate::client::Client;
use crate::submit::submit;
use crate::watch;

const MAX_JOB_NAME_CHARS: usize = 100;

/// Takes a comparison's runs to their end. Its methods name a run by its index in [`Plan::runs`].
pub struct Runner<'a, Train> {
    pub plan: &'a Plan,
    pub records: &'a RunRecords<'a>,
    /// The cluster to submit the runs to, or `None` to run them on this machine.
    pub cluster: Option<Client>,
    /// Trains a recipe on this machine, into a run's folder. It is used when there is no cluster.
    pub train: Train,
    pub progress: &'a Progress,
}

struct FailedRun {
    name: String,
    failure: Failure,
}

impl<Train: AsyncFn(Recipe, &Path) -> Result<(), Failure>> Runner<'_, Train> {
    /// Completes each `chosen` run that has not finished yet, in order. A run that fails does not stop the others.
    ///
    /// On a cluster, up to `at_once` jobs are queued or running at a time.
    pub async fn run(&self, chosen: &[usize], at_once: usize) -> Result<(), Failure> {
        let pending: Vec<usize> = chosen.iter().copied().filter(|&index| !self.records.is_finished(index)).collect();
        let mut failed = Vec::new();
        for (position, &index) in pending.iter().enumerate() {
            let name = self.plan.runs[index].folder.display().to_string();
            self.progress.say(&format!("Run {} of {}: {name}", position + 1, pending.len()));
            let window_end = pending.len().min(position + at_once);
            let upcoming = &pending[position + 1..window_end];
            if let Err(failure) = self.complete(index, upcoming).await {
                self.progress.finish();
                self.progress.say(&format!("{name}: {failure}"));
                failed.push(FailedRun { name, failure });
            }
        }
        if failed.is_empty() { Ok(()) } else { Err(combined_failure(&failed, chosen.len())) }
    }

    /// Takes one run to its end. On a cluster, the `upcoming` runs are submitted too, so that they run meanwhile.
    async fn complete(&self, index: usize, upcoming: &[usize]) -> Result<(), Failure> {
        if let Some(client) = &self.cluster {
            let job_id = self.submit_once(client, index).await?;
            for &upcoming_index in upcoming {
                // A run that cannot be submitted now is tried again in its own turn, which reports the error.
                let _ = self.submit_once(client, upcoming_index).await;
            }
            watch::follow(client, &job_id, Some(&self.records.folder(index)), self.progress).await?;
        } else {
            self.prepare_folder(index)?;
            self.train_here(index).await?;
        }
        self.mark_finished(index)
    }

    fn mark_finished(&self, index: usize) -> Result<(), Failure> {
        let mut record = self.records.record(index).unwrap_or_default();
        record.fingerprint = self.records.fingerprint(index);
        record.finished = Some(random_id(8));
        self.records.save(index, &record)
    }

    /// Decides whether a run resumes, starts afresh or is refused, and returns the record that its folder then holds.
    ///
    /// An evaluation whose weights or settings have changed starts afresh. Training is never thrown away.
    fn prepare_folder(&self, index: usize) -> Result<RunRecord, Failure> {
        let run = &self.plan.runs[index];
        if let Some(source) = run.source
            && !self.records.is_finished(source)
        {
            return Err(Failure::input("the run whose weights it takes has not finished"));
        }
        let fresh = self.records.new_record(index);
        let folder = self.records.folder(index);

        if let Some(saved) = self.records.record(index) {
            if saved.fingerprint == fresh.fingerprint {
                return Ok(saved);
            }
            let only_evaluated = run.source.is_some() && !has_trained(&folder);
            if only_evaluated {
                fs::remove_dir_all(&folder).map_err(|cause| Failure::in_file(&folder, cause))?;
            } else {
                refuse_if_cannot_resume(&saved, &fresh, &folder)?;
                if self.cluster.is_none() && saved.models == fresh.models {
                    // A run on this machine checks for itself whether it can resume with the changed settings.
                    return Ok(saved);
                }
            }
        }
        self.records.save(index, &fresh)?;
        Ok(fresh)
    }

    async fn train_here(&self, index: usize) -> Result<(), Failure> {
        let run = &self.plan.runs[index];
        let mut recipe = run.recipe.clone();
        if let Some(source) = run.source {
            let export = std::path::absolute(self.records.folder(source).join("export")).map_err(Failure::run)?;
            if recipe.tunes_fully() {
                recipe.model.name = export.display().to_string();
            } else {
                recipe.model.adapter = Some(export);
            }
        }
        (self.train)(recipe, &self.records.folder(index)).await
    }

    /// Submits a run unless it already has a job, and returns the job's id.
    async fn submit_once(&self, client: &Client, index: usize) -> Result<String, Failure> {
        let run = &self.plan.runs[index];
        let mut record = self.prepare_folder(index)?;
        if let Some(job_id) = record.job_id {
            return Ok(job_id);
        }

        let source_job_id = run.source.and_then(|source| self.records.record(source)?.job_id);
        let began_here = self.records.folder(index).join("state").exists();
        let source_ran_here = run.source.is_some() && source_job_id.is_none();
        if began_here || source_ran_here {
            return Err(Failure::input("it was begun on this machine, so it cannot go on with --cluster"));
        }

        // The request id is saved first. If this process dies, its next try gets the same job instead of a second one.
        let request_id = record.request_id.get_or_insert_with(|| random_id(16)).clone();
        self.records.save(index, &record)?;

        let request = SubmitJobRequest {
            request_id,
            name: run.folder.display().to_string().chars().take(MAX_JOB_NAME_CHARS).collect(),
            evaluate_only: run.recipe.final_version() == 0,
            branch: source_job_id.map(|job_id| Branch { job_id, checkpoint: None }),
            ..SubmitJobRequest::default()
        };
        let mut recipe = run.recipe.clone();
        if run.source.is_some() {
            // The source job's weights already include the adapter that it began from.
            recipe.model.adapter = None;
        }
        let job_id = submit(client, &recipe, request, self.progress).await?;
        record.job_id = Some(job_id.clone());
        self.records.save(index, &record)?;
        Ok(job_id)
    }
}

/// Refuses a run whose settings have changed, if it is already a cluster's job or was begun with other models.
fn refuse_if_cannot_resume(saved: &RunRecord, fresh: &RunRecord, folder: &Path) -> Result<(), Failure> {
    const ADVICE: &str = "Restore them, or remove the run's folder";
    if let Some(job_id) = &saved.job_id {
        return Err(Failure::input(format!("job {job_id} has other settings. {ADVICE}")));
    }
    let has_begun = folder.join("manifest.json").exists();
    if has_begun && saved.models != fresh.models {
        let mut replaced = saved.models.clone();
        replaced.retain(|model| !fresh.models.contains(model));
        return Err(Failure::input(format!("it was begun with other models ({}). {ADVICE}", replaced.join(", "))));
    }
    Ok(())
}

/// Whether the run in `folder` has logged a training step.
fn has_trained(folder: &Path) -> bool {
    folder.join("metrics.jsonl").metadata().is_ok_and(|file| file.len() > 0)
}

/// One failure that names all the failed runs. It counts as bad input only if every one of them does.
fn combined_failure(failed: &[FailedRun], total_runs: usize) -> Failure {
    let names: Vec<&str> = failed.iter().map(|run| run.name.as_str()).collect();
    let message = format!("{} of {total_runs} runs did not finish: {}", failed.len(), names.join(", "));
    let all_bad_input = failed.iter().all(|run| matches!(run.failure, Failure::Input(_)));
    if all_bad_input { Failure::input(message) } else { Failure::run(message) }
}
