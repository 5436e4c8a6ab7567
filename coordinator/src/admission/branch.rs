//! Starting a job from another's checkpoint.

use forage_core::recipe::Recipe;
use forage_core::task::{Checkpoint, Weights};
use forage_proto::v1::{Branch, branch};
use futures::future::try_join_all;
use tonic::{Code, Status};

use crate::Leader;
use crate::state::Job;

impl Leader {
    /// The newest that is asked for and is whole, as the new job's version 0.
    pub(super) async fn copy_checkpoint(
        &self,
        id: &str,
        branch: &Branch,
        with_state: bool,
    ) -> Result<Checkpoint, Status> {
        let (source, target) = (self.settings.store.blobs(&branch.job_id), self.settings.store.blobs(id));
        for Checkpoint { weights, state } in
            self.ledger.read(|cluster| branch_points(cluster.job(&branch.job_id)?, branch)).await?
        {
            let state = state.filter(|_| with_state);
            let copies = state.iter().chain([&weights.artifact]).map(|artifact| target.copy_from(&source, artifact));
            match try_join_all(copies).await {
                Err(status) if matches!(status.code(), Code::NotFound | Code::DataLoss) => {}
                copied => {
                    return copied.map(|_| Checkpoint {
                        weights: Weights { version: 0, ..weights.clone() },
                        state: state.clone(),
                    });
                }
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
    if recipe.model.adapter.is_some() {
        return Err(Status::invalid_argument("a branch starts from its checkpoint, so model.adapter must be unset"));
    }
    (recipe.lora, recipe.warm_start.steps) = (parent.recipe().lora.clone(), 0);
    parent.spec.revision("policy").clone_into(&mut recipe.model.revision);
    Ok(())
}
