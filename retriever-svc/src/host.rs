//! The retriever as a service for many jobs: each request is answered as its own job's recipe says.

use std::sync::Arc;

use forage_core::job::JobSpec;
use forage_core::recipe::Retrieval;
use forage_proto::v1::retriever_service_server::{RetrieverService, RetrieverServiceServer};
use forage_proto::v1::{PutProfileRequest, PutProfileResponse, SearchRequest, SearchResponse};
use forage_service::LARGEST_MESSAGE;
use forage_service::artifacts::Artifacts;
use forage_service::hosted::Hosted;
use forage_service::member::Member;
use tempfile::NamedTempFile;
use tonic::{Request, Response, Status};

use crate::{Retriever, RetrieverError};

#[derive(Clone)]
pub struct RetrieverHost(Hosted<Retriever>);

/// All that decides its results. A corpus counts by its content.
fn key(spec: &JobSpec) -> String {
    let settings = Retrieval { top_k: 0, corpus: None, ..spec.recipe.retrieval.clone() };
    let corpus = spec.files.get("retrieval.corpus").map(|file| &file.sha256);
    let time_limit = settings.url.as_ref().map(|_| spec.recipe.actor.call_seconds);
    serde_json::json!([settings, corpus, spec.revision("encoder"), spec.recipe.deterministic, time_limit]).to_string()
}

async fn load(mut spec: JobSpec, artifacts: Artifacts) -> Result<Retriever, Status> {
    let mut copy = None;
    if let Some(corpus) = &spec.corpus {
        let file = artifacts
            .download_into(corpus, NamedTempFile::new)
            .await
            .map_err(|status| Status::failed_precondition(status.message()))?;
        spec.recipe.retrieval.corpus = Some(copy.insert(file).path().to_owned());
    }
    let refusal = |error| {
        if let RetrieverError::Unreachable(_) = error {
            error.into()
        } else {
            Status::failed_precondition(error.to_string())
        }
    };
    Retriever::load(&spec).await.map_err(refusal)
}

impl RetrieverHost {
    /// Cached profiles do not outlive any job that they may have come from.
    pub fn new(member: Member) -> Self {
        Self(Hosted::new(member, Retriever::forget_profiles))
    }

    /// Loads what a job with this spec would search, and keeps it.
    pub async fn preload(&self, spec: &JobSpec) -> Result<(), RetrieverError> {
        self.0.preload(key(spec), Retriever::load(spec).await?);
        Ok(())
    }

    pub fn into_server(self) -> RetrieverServiceServer<Self> {
        RetrieverServiceServer::new(self).max_decoding_message_size(LARGEST_MESSAGE)
    }

    async fn of_job(&self, job_id: &str) -> Result<Arc<Retriever>, Status> {
        let spec = self.0.spec(job_id).await?;
        self.0.get(job_id, &key(&spec), || load(JobSpec::clone(&spec), self.0.member.artifacts(job_id))).await
    }
}

#[tonic::async_trait]
impl RetrieverService for RetrieverHost {
    async fn search(&self, request: Request<SearchRequest>) -> Result<Response<SearchResponse>, Status> {
        self.of_job(&request.get_ref().job_id).await?.search(request).await
    }

    async fn put_profile(&self, request: Request<PutProfileRequest>) -> Result<Response<PutProfileResponse>, Status> {
        self.of_job(&request.get_ref().job_id).await?.put_profile(request).await
    }
}
