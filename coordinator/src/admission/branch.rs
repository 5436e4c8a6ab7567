//! Starting a job from another's checkpoint.

use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Checkpoint, Parts, Weights};
use forage_proto::v1::{Branch, branch};
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Code, Status};

use crate::Leader;
use crate::state::{Cluster, Job};

const COPIES_AT_ONCE: usize = 4;

impl Leader {
    /// The newest that is asked for and is whole, as the new job's version 0.
    pub(super) async fn copy_checkpoint(
        &self,
        id: &str,
        branch: &Branch,
        with_state: bool,
    ) -> Result<(Checkpoint, Parts), Status> {
        let (source, target) = (&self.settings.store.blobs(&branch.job_id), &self.settings.store.blobs(id));
        let candidates = |cluster: &Cluster| {
            let parent = cluster.job(&branch.job_id)?;
            let with_parts = |Checkpoint { weights, state }| {
                let state = state.filter(|_| with_state);
                let wholes: Vec<Artifact> = state.iter().chain([&weights.artifact]).cloned().collect();
                let parts: Parts =
                    wholes.iter().map(|each| (each.sha256.clone(), parent.parts_of(each).to_vec())).collect();
                (Checkpoint { weights: Weights { version: 0, ..weights }, state }, wholes, parts)
            };
            Ok(Vec::from_iter(branch_points(parent, branch)?.into_iter().map(with_parts)))
        };
        for (checkpoint, mut artifacts, mut parts) in self.ledger.read(candidates).await? {
            parts.retain(|_, parts| !parts.is_empty());
            artifacts.extend(parts.values().flatten().cloned());
            let copy = |artifact| async move { target.copy_from(source, &artifact).await };
            match stream::iter(artifacts).map(Ok).try_for_each_concurrent(COPIES_AT_ONCE, copy).await {
                Err(status) if matches!(status.code(), Code::NotFound | Code::DataLoss) => {}
                copied => return copied.map(|()| (checkpoint, parts)),
            }
        }
        Err(Status::failed_precondition("that checkpoint is damaged, or is still being saved"))
    }
}

/// The checkpoints that a branch may start from, newest first.
fn branch_points(parent: &Job, branch: &Branch) -> Result<Vec<Checkpoint>, Status> {
    let step_of = |checkpoint: &Checkpoint| parent.recipe().step_of(checkpoint.weights.version);
    let is_asked_for = |checkpoint: &&Checkpoint| match branch.checkpoint {
        Some(branch::Checkpoint::Step(step)) => step_of(checkpoint) == Some(step),
        Some(branch::Checkpoint::Best(true)) => parent.checkpoints.best() == Some(checkpoint),
        _ => true,
    };
    let found: Vec<Checkpoint> = parent.checkpoints.newest_first().filter(is_asked_for).cloned().collect();
    let steps: Vec<u32> = parent.checkpoints.newest_first().filter_map(step_of).collect();
    Some(found).filter(|found| !found.is_empty()).ok_or_else(|| {
        Status::failed_precondition(format!("that job has no such checkpoint. It has those of steps {steps:?}"))
    })
}

/// Makes a branch's recipe fit its parent's weights.
pub(super) fn adopt_shape(parent: &Job, recipe: &mut Recipe) -> Result<(), Status> {
    if recipe.model.name != parent.recipe().model.name {
        return Err(Status::invalid_argument(format!(
            "model.name must be {}, as in the job to branch from",
            parent.recipe().model.name
        )));
    }
    if recipe.train.tuning != parent.recipe().train.tuning {
        let tuning = serde_json::json!(parent.recipe().train.tuning);
        return Err(Status::invalid_argument(format!("train.tuning must be {tuning}, as in the job to branch from")));
    }
    if recipe.model.adapter.is_some() {
        return Err(Status::invalid_argument("a branch starts from its checkpoint, so model.adapter must be unset"));
    }
    (recipe.lora, recipe.warm_start.steps) = (parent.recipe().lora.clone(), 0);
    parent.spec.revision("policy").clone_into(&mut recipe.model.revision);
    Ok(())
}
