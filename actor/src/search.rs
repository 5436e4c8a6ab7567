//! One task's searches, which can reach only its own example's profile, or the corpus.

use forage_core::example::{Example, Passage};
use forage_proto::v1::search_request::Scope;
use forage_proto::v1::{Corpus, PutProfileRequest, SearchRequest};
use forage_service::pool::{Affinity, hash};
use forage_service::retry::retry;
use forage_service::wire::{Wire, required};
use tokio::sync::OnceCell;
use tonic::{Code, Request, Status};

use crate::{Actor, ActorError};

pub(crate) struct Searcher<'a, G> {
    actor: &'a Actor<G>,
    profile: &'a [Passage],
    scope: OnceCell<Scope>,
    /// Each profile is one replica's to index.
    affinity: Option<Affinity>,
}

impl<'a, G> Searcher<'a, G> {
    pub fn new(actor: &'a Actor<G>, example: &'a Example) -> Self {
        let corpus = (!actor.recipe.retrieval.is_personal()).then_some(Scope::Corpus(Corpus {}));
        let affinity =
            corpus.is_none().then(|| Affinity(hash(Vec::from_iter(example.profile.iter().map(|entry| &entry.text)))));
        Self { actor, affinity, profile: &example.profile, scope: OnceCell::new_with(corpus) }
    }

    pub async fn search(&self, query: &str) -> Result<Vec<Passage>, ActorError> {
        retry(self.actor.call_limit(), || self.try_search(query)).await.map_err(ActorError::Retriever)
    }

    async fn try_search(&self, query: &str) -> Result<Vec<Passage>, Status> {
        let scope = self.scope.get_or_try_init(|| self.put_profile()).await?;
        let top_k = self.actor.recipe.retrieval.top_k as u32;
        let request = SearchRequest {
            query: query.to_owned(),
            top_k,
            scope: Some(scope.clone()),
            job_id: self.actor.job_id.clone(),
        };
        let mut retriever = self.actor.retriever.clone();
        let found = match retriever.search(self.request(request.clone())).await {
            // The retriever has evicted the profile, has restarted, or is another replica.
            Err(status) if status.code() == Code::NotFound => {
                self.put_profile().await?;
                let moved = |status: Status| {
                    if status.code() == Code::NotFound { Status::unavailable(status.message()) } else { status }
                };
                retriever.search(self.request(request)).await.map_err(moved)?
            }
            found => found?,
        };
        found.into_inner().hits.into_iter().map(|hit| required(hit.passage, "hit.passage")).collect()
    }

    async fn put_profile(&self) -> Result<Scope, Status> {
        let request = self.request(PutProfileRequest {
            passages: self.profile.to_vec().to_wire(),
            job_id: self.actor.job_id.clone(),
        });
        Ok(Scope::ProfileKey(self.actor.retriever.clone().put_profile(request).await?.into_inner().profile_key))
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        self.affinity.into_iter().for_each(|affinity| _ = request.extensions_mut().insert(affinity));
        request
    }
}
