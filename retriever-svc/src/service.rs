//! The gRPC service and its cache of profiles.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use forage_core::example::Passage;
use forage_core::job::JobSpec;
use forage_core::task::sha256;
use forage_proto::v1::retriever_service_server::{RetrieverService, RetrieverServiceServer};
use forage_proto::v1::search_request::Scope;
use forage_proto::v1::{Hit, PutProfileRequest, PutProfileResponse, SearchRequest, SearchResponse};
use forage_service::LARGEST_MESSAGE;
use forage_service::wire::Wire;
use lru::LruCache;
use prost::Message;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status};

use crate::disk::DiskIndex;
use crate::{Hits, MemoryIndex, Method, RetrieverError, SearchR1};

pub enum Corpus {
    Memory(MemoryIndex),
    Disk(DiskIndex),
    Server(SearchR1),
}

pub struct Retriever {
    method: Method,
    corpus: Option<Corpus>,
    profiles: Mutex<Profiles>,
}

/// Indexed profiles by key, each with its size. The least recently used go when there are too many passages.
struct Profiles {
    cached: LruCache<String, (Arc<OnceCell<MemoryIndex>>, usize)>,
    passages: usize,
    most_passages: usize,
}

impl Profiles {
    fn entry(&mut self, key: &str, size: usize) -> Arc<OnceCell<MemoryIndex>> {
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
    pub fn new(method: Method, corpus: Option<Corpus>, cached_passages: usize) -> Self {
        let profiles = Profiles { cached: LruCache::unbounded(), passages: 0, most_passages: cached_passages };
        Self { method, corpus, profiles: Mutex::new(profiles) }
    }

    pub async fn load(spec: &JobSpec) -> crate::Result<Self> {
        let (recipe, retrieval) = (&spec.recipe, spec.recipe.retrieval.clone());
        // Queries are small and run beside decoding, so only embedding a corpus is worth every core.
        let method = Method::load(spec, if retrieval.corpus.is_some() { recipe.model.threads } else { 1 }).await?;
        let corpus = match (retrieval.corpus, retrieval.index, retrieval.url) {
            (Some(file), ..) => {
                let located = forage_hub::locate(&file).await;
                let file = located.map_err(|cause| RetrieverError::Refused(format!("{}: {cause}", file.display())))?;
                let passages = spawn_blocking(move || forage_data::read_corpus(&file)).await?;
                let passages = passages.map_err(|cause| RetrieverError::Refused(cause.to_string()))?;
                Some(Corpus::Memory(MemoryIndex::build(passages, method.clone()).await?))
            }
            (_, Some(folder), _) => Some(Corpus::Disk(DiskIndex::open(&folder, method.clone())?)),
            (.., Some(url)) => {
                Some(Corpus::Server(SearchR1::connect(&url, Duration::from_secs(recipe.actor.call_seconds)).await?))
            }
            _ => None,
        };
        Ok(Self::new(method, corpus, retrieval.cached_passages))
    }

    pub async fn search_corpus(&self, query: String, top_k: usize) -> crate::Result<Hits> {
        match self.corpus.as_ref().ok_or_else(|| RetrieverError::Refused("there is no corpus".into()))? {
            Corpus::Memory(index) => index.search(query, top_k).await,
            Corpus::Disk(index) => index.search(query, top_k).await,
            Corpus::Server(server) => server.search(query, top_k).await,
        }
    }

    pub(crate) fn forget_profiles(&self) {
        let mut profiles = self.profiles();
        profiles.cached.clear();
        profiles.passages = 0;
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
        match error {
            RetrieverError::Unreachable(cause) => Self::unavailable(cause),
            RetrieverError::Refused(cause) => Self::failed_precondition(cause),
            _ => Self::internal(error.to_string()),
        }
    }
}

#[tonic::async_trait]
impl RetrieverService for Retriever {
    async fn search(&self, request: Request<SearchRequest>) -> Result<Response<SearchResponse>, Status> {
        let SearchRequest { query, top_k, scope, .. } = request.into_inner();
        let top_k = top_k as usize;
        let found = match scope.ok_or_else(|| Status::invalid_argument("scope is missing"))? {
            _ if top_k == 0 => Vec::new(),
            Scope::Corpus(_) => self.search_corpus(query, top_k).await?,
            Scope::ProfileKey(key) => {
                let profile = self.profiles().cached.get(&key).map(|(index, _)| index.clone());
                let index = profile.as_deref().and_then(OnceCell::get);
                index.ok_or_else(|| Status::not_found("the profile is not cached"))?.search(query, top_k).await?
            }
        };
        let hits = found.into_iter().map(|(passage, score)| Hit { passage: Some(passage.to_wire()), score }).collect();
        Ok(Response::new(SearchResponse { hits }))
    }

    async fn put_profile(&self, request: Request<PutProfileRequest>) -> Result<Response<PutProfileResponse>, Status> {
        let request = PutProfileRequest { job_id: String::new(), ..request.into_inner() };
        let (profile_key, passages) = (sha256(&request.encode_to_vec()), Vec::<Passage>::from_wire(request.passages)?);
        // Callers that send one profile at the same time wait for a single build.
        let index = self.profiles().entry(&profile_key, passages.len().max(1));
        index.get_or_try_init(|| MemoryIndex::build(passages, self.method.clone())).await?;
        Ok(Response::new(PutProfileResponse { profile_key }))
    }
}
