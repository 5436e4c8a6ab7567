//! The gRPC service and its cache of profiles.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use forage_core::example::Passage;
use forage_core::task::sha256;
use forage_proto::v1::retriever_service_server::{RetrieverService, RetrieverServiceServer};
use forage_proto::v1::search_request::Scope;
use forage_proto::v1::{Hit, PutProfileRequest, PutProfileResponse, SearchRequest, SearchResponse};
use forage_service::LARGEST_MESSAGE;
use forage_service::wire::Wire;
use lru::LruCache;
use prost::Message;
use tokio::sync::OnceCell;
use tonic::{Request, Response, Status};

use crate::index::{Index, Method, RetrieverError};

pub struct Retriever {
    method: Method,
    corpus: Option<Index>,
    profiles: Mutex<Profiles>,
}

/// Indexed profiles by key, each with its size. The least recently used go when there are too many passages.
struct Profiles {
    cached: LruCache<String, (Arc<OnceCell<Index>>, usize)>,
    passages: usize,
    most_passages: usize,
}

impl Profiles {
    fn entry(&mut self, key: &str, size: usize) -> Arc<OnceCell<Index>> {
        let (index, _) = self.cached.get_or_insert_ref(key, || {
            self.passages += size;
            (Arc::default(), size)
        });
        let index = index.clone();
        while self.passages > self.most_passages && self.cached.len() > 1 {
            self.passages -= self.cached.pop_lru().map_or(0, |(_, (_, size))| size);
        }
        index
    }
}

impl Retriever {
    pub async fn new(
        method: Method,
        corpus: Option<Vec<Passage>>,
        cached_passages: usize,
    ) -> Result<Self, RetrieverError> {
        let corpus = match corpus {
            Some(passages) => Some(Index::build(passages, method.clone()).await?),
            None => None,
        };
        let profiles = Profiles { cached: LruCache::unbounded(), passages: 0, most_passages: cached_passages };
        Ok(Self { method, corpus, profiles: Mutex::new(profiles) })
    }

    pub fn into_server(self) -> RetrieverServiceServer<Self> {
        RetrieverServiceServer::new(self).max_decoding_message_size(LARGEST_MESSAGE)
    }

    fn profiles(&self) -> MutexGuard<'_, Profiles> {
        self.profiles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<RetrieverError> for Status {
    fn from(error: RetrieverError) -> Self {
        Self::internal(error.to_string())
    }
}

#[tonic::async_trait]
impl RetrieverService for Retriever {
    async fn search(&self, request: Request<SearchRequest>) -> Result<Response<SearchResponse>, Status> {
        let SearchRequest { query, top_k, scope } = request.into_inner();
        let profile;
        let index = match scope.ok_or_else(|| Status::invalid_argument("scope is missing"))? {
            Scope::Corpus(_) => {
                self.corpus.as_ref().ok_or_else(|| Status::failed_precondition("there is no corpus"))?
            }
            Scope::ProfileKey(key) => {
                profile = self.profiles().cached.get(&key).map(|(index, _)| index.clone());
                profile
                    .as_deref()
                    .and_then(OnceCell::get)
                    .ok_or_else(|| Status::not_found("the profile is not cached"))?
            }
        };
        let found = index.search(query, top_k as usize).await?;
        let hits = found.into_iter().map(|(passage, score)| Hit { passage: Some(passage.to_wire()), score }).collect();
        Ok(Response::new(SearchResponse { hits }))
    }

    async fn put_profile(&self, request: Request<PutProfileRequest>) -> Result<Response<PutProfileResponse>, Status> {
        let profile_key = sha256(&request.get_ref().encode_to_vec());
        let passages = Vec::<Passage>::from_wire(request.into_inner().passages)?;
        // Callers that send one profile at the same time wait for a single build.
        let index = self.profiles().entry(&profile_key, passages.len().max(1));
        index.get_or_try_init(|| Index::build(passages, self.method.clone())).await?;
        Ok(Response::new(PutProfileResponse { profile_key }))
    }
}
