//! A worker's place in the cluster: its heartbeats, the job that it is given, and what it holds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use forage_core::job::JobSpec;
use forage_proto::v1::{Assignment, FailJobRequest, GetJobSpecRequest, HeartbeatRequest, LeaveRequest, WorkerRole};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::artifacts::Artifacts;
use crate::client::CoordinatorClient;
use crate::retry::{is_outage, persist, within};
use crate::wire::Wire;

/// How long a worker that is done with a job waits to hear so, before it starts on the same job again.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Member {
    pub id: String,
    pub coordinator: CoordinatorClient,
    /// Cancelled to make the worker finish what it has and stop.
    pub draining: CancellationToken,
    /// Takes the place of the devices that recipes name.
    pub device: Option<String>,
    role: WorkerRole,
    assignment: watch::Sender<Option<Assignment>>,
    connected: watch::Sender<bool>,
    held: Arc<Mutex<HashMap<String, CancellationToken>>>,
}

/// A job that this worker is to work on.
#[derive(Clone)]
pub struct Duty {
    pub job_id: String,
    pub spec: Arc<JobSpec>,
    pub artifacts: Artifacts,
    /// Cancelled when the worker should wind down its work on the job.
    pub stop: CancellationToken,
}

/// A lease or a job that heartbeats keep alive until this is dropped.
pub struct Held {
    pub id: String,
    /// Cancelled when the coordinator says that it is over.
    pub ended: CancellationToken,
    member: Member,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.member.held().remove(&self.id);
    }
}

impl Member {
    pub fn new(role: WorkerRole, coordinator: CoordinatorClient, draining: CancellationToken) -> Self {
        let (assignment, connected) = (watch::Sender::new(None), watch::Sender::new(false));
        Self {
            id: crate::process_name(),
            coordinator,
            draining,
            device: None,
            role,
            assignment,
            connected,
            held: Arc::default(),
        }
    }

    fn held(&self) -> MutexGuard<'_, HashMap<String, CancellationToken>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hold(&self, id: String) -> Held {
        let ended = self.held().entry(id.clone()).or_default().clone();
        Held { id, ended, member: self.clone() }
    }

    /// Whether the last heartbeat reached the leader.
    pub fn connected(&self) -> watch::Receiver<bool> {
        self.connected.subscribe()
    }

    /// Keeps the worker in the cluster while `work` runs. Fails if the coordinator refuses it.
    pub async fn during(&self, work: impl Future<Output = ()>) -> Result<(), Status> {
        tokio::select! {
            refusal = self.beat() => return Err(refusal),
            () = work => {}
        }
        // If this fails, the worker's silence says the same a little later.
        let leave = || async { self.coordinator.clone().leave(LeaveRequest { worker_id: self.id.clone() }).await };
        drop(within(Duration::from_secs(1), leave).await);
        Ok(())
    }

    async fn beat(&self) -> Status {
        loop {
            let heartbeat = || async {
                let request = HeartbeatRequest {
                    worker_id: self.id.clone(),
                    role: self.role.into(),
                    assignment: self.assignment.borrow().clone(),
                    held: self
                        .held()
                        .iter()
                        .filter(|(_, ended)| !ended.is_cancelled())
                        .map(|(id, _)| id.clone())
                        .collect(),
                    draining: self.draining.is_cancelled(),
                };
                let reply = self.coordinator.clone().heartbeat(request).await;
                self.connected.send_replace(!reply.as_ref().is_err_and(is_outage));
                reply
            };
            let reply = match persist(heartbeat).await {
                Ok(reply) => reply.into_inner(),
                Err(refusal) => return refusal,
            };
            reply.ended.iter().filter_map(|id| self.held().get(id).cloned()).for_each(|ended| ended.cancel());
            self.assignment.send_replace(reply.assignment);
        }
    }

    pub async fn spec(&self, job_id: &str) -> Result<JobSpec, Status> {
        let get =
            || async { self.coordinator.clone().get_job_spec(GetJobSpecRequest { job_id: job_id.to_owned() }).await };
        Ok(self.localize(JobSpec::from_wire(persist(get).await?.into_inner().spec_json)?))
    }

    pub fn localize(&self, mut spec: JobSpec) -> JobSpec {
        self.device.iter().for_each(|device| spec.recipe.set_device(device));
        spec
    }

    pub fn artifacts(&self, job_id: &str) -> Artifacts {
        Artifacts { coordinator: self.coordinator.clone(), job_id: job_id.to_owned() }
    }

    /// Works on one job after another, until the worker drains. An error stops that job, and not the worker.
    pub async fn serve_jobs<Work: Future<Output = Result<(), String>>>(&self, work: impl Fn(Duty) -> Work) {
        let mut assignments = self.assignment.subscribe();
        while let Some(assigned) = self
            .draining
            .run_until_cancelled(async { assignments.wait_for(Option::is_some).await.ok()?.clone() })
            .await
            .flatten()
        {
            let stop = self.draining.child_token();
            let notice = async {
                drop(assignments.wait_for(|now| now.as_ref() != Some(&assigned)).await);
                stop.cancel();
                std::future::pending().await
            };
            let serve = async {
                if let Err(reason) = self.serve_job(&assigned.job_id, stop.clone(), &work).await {
                    self.fail(&assigned, reason).await;
                }
                stop.run_until_cancelled(tokio::time::sleep(SETTLING)).await;
            };
            tokio::select! {
                () = notice => {}
                () = serve => {}
            }
        }
    }

    async fn serve_job<Work: Future<Output = Result<(), String>>>(
        &self,
        job_id: &str,
        stop: CancellationToken,
        work: impl Fn(Duty) -> Work,
    ) -> Result<(), String> {
        let Some(spec) = stop.run_until_cancelled(self.spec(job_id)).await else { return Ok(()) };
        let spec = Arc::new(spec.map_err(|status| status.message().to_owned())?);
        tracing::info!("working on job {job_id}");
        let outcome = work(Duty { job_id: job_id.to_owned(), spec, artifacts: self.artifacts(job_id), stop }).await;
        crate::metrics::forget_job(job_id);
        outcome
    }

    async fn fail(&self, assigned: &Assignment, reason: String) {
        let request = FailJobRequest { assignment: Some(assigned.clone()), worker_id: self.id.clone(), reason };
        drop(persist(|| async { self.coordinator.clone().fail_job(request.clone()).await }).await);
    }
}
