//! The models and indexes that a retriever or a judge holds for its jobs. Jobs with equal settings share them, and they
//! go with the last of those jobs, unless they were preloaded.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use forage_core::job::JobSpec;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tonic::Status;

use crate::member::Member;

type Loading<T> = Shared<BoxFuture<'static, Result<Arc<T>, Status>>>;

pub struct Hosted<T> {
    pub member: Member,
    /// Called on what stays loaded when one of its jobs ends.
    forget: fn(&T),
    state: Arc<Mutex<State<T>>>,
}

impl<T> Clone for Hosted<T> {
    fn clone(&self) -> Self {
        Self { member: self.member.clone(), forget: self.forget, state: self.state.clone() }
    }
}

struct State<T> {
    specs: HashMap<String, Arc<JobSpec>>,
    /// By the settings that decide them.
    entries: HashMap<String, Entry<T>>,
}

struct Entry<T> {
    value: Loading<T>,
    jobs: Vec<String>,
    preloaded: bool,
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Send + Sync + 'static> Hosted<T> {
    pub fn new(member: Member, forget: fn(&T)) -> Self {
        Self { member, forget, state: Arc::new(Mutex::new(State { specs: HashMap::new(), entries: HashMap::new() })) }
    }

    pub fn preload(&self, key: String, value: T) {
        let value = std::future::ready(Ok(Arc::new(value))).boxed().shared();
        lock(&self.state).entries.insert(key, Entry { value, jobs: Vec::new(), preloaded: true });
    }

    pub async fn spec(&self, job_id: &str) -> Result<Arc<JobSpec>, Status> {
        if let Some(spec) = lock(&self.state).specs.get(job_id) {
            return Ok(spec.clone());
        }
        let spec =
            Arc::new(self.member.spec(job_id).await.map_err(|status| Status::failed_precondition(status.message()))?);
        if lock(&self.state).specs.insert(job_id.to_owned(), spec.clone()).is_none() {
            let (held, state, forget) = (self.member.hold(job_id.to_owned()), self.state.clone(), self.forget);
            tokio::spawn(async move {
                held.ended.cancelled().await;
                let (mut state, job_id) = (lock(&state), held.id.clone());
                drop(held);
                state.end(&job_id, forget);
            });
        }
        Ok(spec)
    }

    /// Loading goes on if the caller leaves. After a failure the next caller tries again.
    pub async fn get<Load>(&self, job_id: &str, key: &str, load: impl FnOnce() -> Load) -> Result<Arc<T>, Status>
    where
        Load: Future<Output = Result<T, Status>> + Send + 'static,
    {
        let start = || {
            let loaded = tokio::spawn(load())
                .map(|ended| ended.map_err(|_| Status::failed_precondition("loading crashed")).flatten());
            Entry {
                value: loaded.map(|loaded| loaded.map(Arc::new)).boxed().shared(),
                jobs: Vec::new(),
                preloaded: false,
            }
        };
        let (value, is_own) = {
            let mut state = lock(&self.state);
            let entry = state.entries.entry(key.to_owned()).or_insert_with(start);
            if !entry.jobs.iter().any(|job| job == job_id) {
                entry.jobs.push(job_id.to_owned());
            }
            (entry.value.clone(), entry.jobs[0] == job_id)
        };
        // Another job's load may fail for a reason of that job's, such as its deletion.
        value
            .await
            .inspect_err(|_| self.evict(key))
            .map_err(|status| if is_own { status } else { Status::unavailable("it is being loaded again") })
    }

    pub fn evict(&self, key: &str) {
        lock(&self.state).entries.remove(key);
    }
}

impl<T> State<T> {
    fn end(&mut self, job_id: &str, forget: fn(&T)) {
        self.specs.remove(job_id);
        self.entries.retain(|_, entry| {
            let before = entry.jobs.len();
            entry.jobs.retain(|job| self.specs.contains_key(job));
            if let Some(Ok(value)) = entry.value.peek().filter(|_| entry.jobs.len() < before) {
                forget(value);
            }
            entry.preloaded || !entry.jobs.is_empty()
        });
    }
}
