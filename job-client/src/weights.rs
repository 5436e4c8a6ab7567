//! Downloads a job's last and best weights into its folder: a PEFT adapter, or a whole Hugging Face model.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use forage_common::failure::Failure;
use forage_core::job::JobSpec;
use forage_core::recipe::ADAPTER_FILES;
use forage_core::task::{Artifact, Weights};
use forage_proto::v1::{self, DownloadWeightsRequest, Job};
use forage_results::RunFolder;
use forage_service::artifacts::receive;
use forage_service::bundle::Listing;
use forage_service::retry::within;
use forage_service::wire::Wire;
use futures::TryStreamExt;
use tonic::{Code, Status};

use crate::client::Client;
use crate::state::has_ended;

pub struct Downloader<'a> {
    pub client: &'a Client,
    pub job_id: &'a str,
    pub spec: &'a JobSpec,
}

impl Downloader<'_> {
    pub async fn export(&self, job: &Job, folder: &RunFolder) -> Result<(), Failure> {
        let checkpoint = job.checkpoints.first();
        // Only at a checkpoint is a whole model stored with no patch to apply.
        let last = if self.spec.recipe.tunes_fully() { checkpoint } else { job.policy.as_ref() };
        // A running job may have replaced its policy already. Its checkpoints stay longer.
        let files = self.export_first("export", last.into_iter().chain(checkpoint), job, folder).await?;
        folder.remove_export("best", &files);
        self.export_first("best", job.best.iter().filter(|best| last != Some(best)), job, folder).await.map(drop)
    }

    /// Writes the first candidate that is still stored, and returns its files' names.
    async fn export_first(
        &self,
        name: &str,
        candidates: impl Iterator<Item = &v1::Weights>,
        job: &Job,
        folder: &RunFolder,
    ) -> Result<Vec<OsString>, Failure> {
        for weights in candidates {
            match self.write(weights, &folder.stage_export(name)?).await.inspect_err(|_| folder.drop_staged(name)) {
                Err(status) if status.code() == Code::NotFound && !has_ended(job) => {}
                written => return written.map_err(Failure::from).and_then(|()| folder.finish_export(name)),
            }
        }
        Ok(Vec::new())
    }

    async fn write(&self, weights: &v1::Weights, out: &Path) -> Result<(), Status> {
        let Weights { artifact, .. } = Wire::from_wire(weights.clone())?;
        if !self.spec.recipe.tunes_fully() {
            let [config, tensors] = ADAPTER_FILES.map(|name| out.join(name));
            writeln!(create(&config)?, "{:#}", self.spec.adapter_config)
                .map_err(|cause| unwritable(&config, &cause))?;
            return self.download(&artifact, || create(&tensors)).await.map(drop);
        }
        for (name, entry) in Listing::parse(&self.download(&artifact, || Ok(Vec::new())).await?)?.files {
            self.download(&entry.content, || create(&out.join(&name))).await?;
        }
        Ok(())
    }

    async fn download<Out: Write>(
        &self,
        artifact: &Artifact,
        create: impl Fn() -> Result<Out, Status>,
    ) -> Result<Out, Status> {
        within(self.client.patience, || async {
            let request =
                DownloadWeightsRequest { job_id: self.job_id.to_owned(), artifact: Some(artifact.clone().to_wire()) };
            let (messages, mut out) =
                (self.client.jobs.clone().download_weights(request).await?.into_inner(), create()?);
            receive(messages.map_ok(|message| message.chunk), artifact, &mut out).await.map(|()| out)
        })
        .await
    }
}

fn create(path: &Path) -> Result<File, Status> {
    File::create(path).map_err(|cause| unwritable(path, &cause))
}

fn unwritable(path: &Path, cause: &std::io::Error) -> Status {
    Status::resource_exhausted(format!("{}: {cause}", path.display()))
}
