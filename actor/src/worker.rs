//! The actor's life: take on a job, lease its tasks while there is room, and report each one's outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use forage_core::episode::{EpisodeError, Protocol};
use forage_core::task::Task;
use forage_core::trajectory::Group;
use forage_model::decoder::SharedDecoder;
use forage_model::encoder::BertScorer;
use forage_model::engine::{Engine, EngineSettings};
use forage_model::text::ChatTokenizer;
use forage_proto::v1::finish_task_request::Outcome;
use forage_proto::v1::{FinishTaskRequest, LeaseTaskRequest};
use forage_service::client::{self, JudgeClient, RetrieverClient};
use forage_service::member::{Duty, Held, Member};
use forage_service::retry::persist;
use forage_service::wire::{Wire, required};
use futures::{TryStreamExt, stream};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::policies::Policies;
use crate::{Actor, ActorError};

pub struct Peers {
    pub retriever: RetrieverClient,
    pub judge: JudgeClient,
}

/// Works until the member drains.
pub async fn run(member: &Member, peers: Peers, decoder: SharedDecoder) {
    let serve = |duty: Duty| async {
        let Some(shift) = duty.stop.clone().run_until_cancelled(Shift::start(member, &peers, &decoder, duty)).await
        else {
            return Ok(());
        };
        async { Arc::new(shift?).work().await }.await.map_err(|error| format!("the actor: {error}"))
    };
    member.serve_jobs(serve).await;
}

/// An actor's time on one job.
struct Shift {
    member: Member,
    duty: Duty,
    actor: Actor,
    policies: Arc<Mutex<Policies>>,
}

impl Shift {
    async fn start(member: &Member, peers: &Peers, decoder: &SharedDecoder, duty: Duty) -> Result<Self, ActorError> {
        let (recipe, mut remote_rewards) = (Arc::new(duty.spec.recipe.clone()), BTreeMap::new());
        for term in &recipe.rewards {
            if let Some(url) = &term.url {
                remote_rewards.insert(term.metric(), client::reward(url).map_err(ActorError::RemoteReward)?);
            }
        }
        let (bertscore, (folder, decoder)) = (BertScorer::load(&duty.spec).await?, decoder.get(&duty.spec).await?);
        let prompts = Arc::new(duty.spec.prompts().map_err(EpisodeError::from)?);
        let policies = Arc::new(Mutex::new(Policies::new(&decoder, &recipe, duty.artifacts.clone())));
        let settings =
            EngineSettings::within(&decoder, recipe.actor.kv_cache_mb, recipe.actor.batch_tokens, recipe.model.threads);
        let actor = Actor {
            job_id: duty.job_id.clone(),
            protocol: Arc::new(Protocol::new(&recipe, prompts, Arc::new(ChatTokenizer::load(&folder)?))?),
            engine: Engine::start(decoder, settings)?,
            retriever: peers.retriever.clone(),
            judge: peers.judge.clone(),
            recipe,
            remote_rewards,
            bertscore,
        };
        Ok(Self { member: member.clone(), duty, actor, policies })
    }

    /// Told to stop, it finishes the tasks that it has.
    async fn work(self: Arc<Self>) -> Result<(), ActorError> {
        let recipe = &self.actor.recipe;
        let room = Arc::new(Semaphore::new(if recipe.deterministic { 1 } else { recipe.actor.concurrent_tasks }));
        let leases = stream::try_unfold((), |()| async {
            let next = async {
                let place = room.clone().acquire_owned().await;
                let span = tracing::info_span!("group", job_id = self.duty.job_id);
                self.lease().instrument(span.clone()).await.map(|leased| (place, span, leased))
            };
            let Some(leased) = self.duty.stop.run_until_cancelled(next).await.transpose()? else { return Ok(None) };
            // Taken here, so that tasks get their weights in the order of their leases and versions only move forward.
            Ok(Some(((leased, self.policies.clone().lock_owned().await), ())))
        });
        let fulfil = |((place, span, (lease, task)), policies)| {
            let shift = self.clone();
            let fulfilling = async move { shift.fulfil(lease, task, policies).await }.instrument(span);
            let running = AbortOnDropHandle::new(tokio::spawn(fulfilling));
            async move {
                let _place = place;
                running.await?
            }
        };
        leases.try_for_each_concurrent(None, fulfil).await
    }

    async fn lease(&self) -> Result<(Held, Task), ActorError> {
        let request = LeaseTaskRequest { job_id: self.duty.job_id.clone(), worker_id: self.member.id.clone() };
        let leased = persist(|| async { self.member.coordinator.clone().lease_task(request.clone()).await }).await;
        let leased = leased.map_err(ActorError::Coordinator)?.into_inner();
        Ok((self.member.hold(leased.lease_id), required(leased.task, "task").map_err(ActorError::Coordinator)?))
    }

    async fn fulfil(&self, lease: Held, task: Task, policies: OwnedMutexGuard<Policies>) -> Result<(), ActorError> {
        let outcome = match lease.ended.run_until_cancelled(self.play(&task, policies)).await {
            None => return Ok(()),
            Some(Ok(group)) => Outcome::Group(group.to_wire()),
            // Through the lease, because a lease that has ended may name weights that are rightly gone.
            Some(Err(error)) if error.dooms_job() => Outcome::JobFailure(format!("the actor: {error}")),
            Some(Err(error)) => Outcome::Failure(error.to_string()),
        };
        let request = FinishTaskRequest { lease_id: lease.id.clone(), outcome: Some(outcome) };
        let finish = || async { self.member.coordinator.clone().finish_task(request.clone()).await };
        persist(finish).await.map(drop).map_err(ActorError::Coordinator)
    }

    async fn play(&self, task: &Task, mut policies: OwnedMutexGuard<Policies>) -> Result<Group, ActorError> {
        let loan = policies.lend(task).await?;
        drop(policies);
        self.actor.perform(task, loan.policy.clone(), loan.reference.clone()).await
    }
}
