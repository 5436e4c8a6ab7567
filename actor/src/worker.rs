//! The actor's life: lease tasks while there is room, and report each one's outcome.

use std::sync::Arc;

use forage_core::task::Task;
use forage_model::ModelError;
use forage_model::engine::Policy;
use forage_proto::v1::finish_task_request::Outcome;
use forage_proto::v1::{FinishTaskRequest, LeaseTaskRequest};
use forage_service::client::CoordinatorClient;
use forage_service::wire::Wire;
use futures::{TryStreamExt, stream};

use crate::{Actor, ActorError, Policies};

/// A task with the weights that it names.
struct Lease {
    id: String,
    task: Task,
    policy: Policy,
    reference: Policy,
}

/// Works until the job is over.
pub async fn run(actor: Actor, policies: Policies, coordinator: CoordinatorClient) -> Result<(), ActorError> {
    let at_once = if actor.recipe.deterministic { 1 } else { actor.recipe.actor.concurrent_tasks };
    let actor = Arc::new(actor);
    let leases = stream::try_unfold(policies, |mut policies| async {
        Ok(next_lease(&mut policies, &coordinator).await?.map(|lease| (lease, policies)))
    });
    let work = |lease| {
        let task = tokio::spawn(fulfil(actor.clone(), lease, coordinator.clone()));
        async { tokio_util::task::AbortOnDropHandle::new(task).await? }
    };
    leases.try_for_each_concurrent(at_once, work).await
}

async fn next_lease(policies: &mut Policies, coordinator: &CoordinatorClient) -> Result<Option<Lease>, ActorError> {
    let leased =
        coordinator.clone().lease_task(LeaseTaskRequest {}).await.map_err(ActorError::Coordinator)?.into_inner();
    let Some(task) = Option::<Task>::from_wire(leased.task).map_err(ActorError::Coordinator)? else { return Ok(None) };
    let reference = policies.get(task.reference.as_ref(), coordinator).await?;
    let policy = policies.get(task.policy.as_ref(), coordinator).await?;
    Ok(Some(Lease { id: leased.lease_id, task, policy, reference }))
}

async fn fulfil(actor: Arc<Actor>, lease: Lease, mut coordinator: CoordinatorClient) -> Result<(), ActorError> {
    let outcome = match actor.perform(&lease.task, lease.policy, lease.reference).await {
        Ok(group) => Outcome::Group(group.to_wire()),
        // A dead engine is not the example's fault.
        Err(error @ ActorError::Model(ModelError::Failed(_))) => return Err(error),
        Err(error) => Outcome::Failure(error.to_string()),
    };
    let request = FinishTaskRequest { lease_id: lease.id, outcome: Some(outcome) };
    coordinator.finish_task(request).await.map(drop).map_err(ActorError::Coordinator)
}
