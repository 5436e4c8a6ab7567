//! A client of Search-R1's retrieval server.
//!
//! One request is in flight at a time. The searches that arrive meanwhile are sent together in the next request.

use std::time::Duration;

use forage_core::example::Passage;
use forage_core::root_cause;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::error::{Result, RetrieverError};
use crate::ranking::Hits;

/// The most searches that can be queued. Further callers wait for room.
const QUEUE_CAPACITY: usize = 4096;
/// The most queries in one request.
const MAX_BATCH: usize = 512;

/// A connection to Search-R1's retrieval server.
pub struct SearchR1 {
    queue: mpsc::Sender<PendingSearch>,
}

struct PendingSearch {
    query: String,
    top_k: usize,
    reply: oneshot::Sender<Result<Hits>>,
}

impl SearchR1 {
    /// Connects to the server at `url`, with `timeout` as the limit for each request.
    ///
    /// It tries one search, so that a wrong address is found before any training.
    pub async fn connect(url: &str, timeout: Duration) -> Result<Self> {
        let endpoint = Endpoint::new(url, timeout)?;
        let (sender, receiver) = mpsc::channel(QUEUE_CAPACITY);
        tokio::spawn(endpoint.send_batches(receiver));

        let client = Self { queue: sender };
        match client.search("forage".into(), 1).await {
            Ok(_) => Ok(client),
            // A server that cannot answer the first search is most likely the wrong one, which is the user's mistake.
            Err(RetrieverError::Server(cause)) => Err(RetrieverError::Refused(cause)),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn search(&self, query: String, top_k: usize) -> Result<Hits> {
        let stopped = || RetrieverError::Server("the client has stopped".into());
        let (reply, hits) = oneshot::channel();
        self.queue.send(PendingSearch { query, top_k, reply }).await.map_err(|_| stopped())?;
        hits.await.map_err(|_| stopped())?
    }
}

/// The server's `/retrieve` endpoint.
struct Endpoint {
    http: Client,
    url: String,
}

impl Endpoint {
    /// `url` may be given with or without `/retrieve`.
    fn new(url: &str, timeout: Duration) -> Result<Self> {
        let base_url = url.trim_end_matches('/').trim_end_matches("/retrieve");
        let http = Client::builder()
            .redirect(Policy::none())
            .timeout(timeout)
            .build()
            .map_err(|cause| RetrieverError::Server(cause.to_string()))?;
        Ok(Self { http, url: format!("{base_url}/retrieve") })
    }

    /// Answers the queued searches, a batch at a time, until the [`SearchR1`] is dropped.
    async fn send_batches(self, mut queue: mpsc::Receiver<PendingSearch>) {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
            self.send_batch(std::mem::take(&mut batch)).await;
        }
    }

    async fn send_batch(&self, mut batch: Vec<PendingSearch>) {
        // A search whose caller has gone away is not sent.
        batch.retain(|search| !search.reply.is_closed());
        // A request has one `topk` for all of its queries. Each result is cut to its own search's `top_k` below.
        let Some(largest_top_k) = batch.iter().map(|search| search.top_k).max() else { return };
        let queries: Vec<&str> = batch.iter().map(|search| search.query.as_str()).collect();

        // Sending a reply fails only if its caller has gone away, which needs no action.
        match self.post(&queries, largest_top_k).await {
            Ok(results) => {
                for (search, documents) in batch.into_iter().zip(results) {
                    let hits = documents.into_iter().take(search.top_k).map(Found::into_hit).collect();
                    let _ = search.reply.send(Ok(hits));
                }
            }
            Err(failure) => {
                for search in batch {
                    let _ = search.reply.send(Err(failure.to_error(&self.url)));
                }
            }
        }
    }

    /// Sends one request, and returns the documents for each query.
    async fn post(&self, queries: &[&str], top_k: usize) -> std::result::Result<Vec<Vec<Found>>, Failure> {
        let body = json!({"queries": queries, "topk": top_k, "return_scores": true}).to_string();
        let response = self.http.post(&self.url).header(CONTENT_TYPE, "application/json").body(body).send().await?;
        if !response.status().is_success() {
            return Err(Failure::Server(format!("it answered {}", response.status())));
        }
        let body = response.bytes().await?;
        let Reply { result } = serde_json::from_slice(&body)
            .map_err(|cause| Failure::Server(format!("its reply is not Search-R1's: {cause}")))?;
        if result.len() != queries.len() {
            return Err(Failure::Server(format!("it sent {} results for {} queries", result.len(), queries.len())));
        }
        Ok(result)
    }
}

/// Why a request failed. A [`RetrieverError`] cannot be cloned, so one is made from this for each search in the batch.
enum Failure {
    Server(String),
    Unreachable(String),
}

impl Failure {
    fn to_error(&self, url: &str) -> RetrieverError {
        match self {
            Self::Server(cause) => RetrieverError::Server(format!("{url}: {cause}")),
            Self::Unreachable(cause) => RetrieverError::Unreachable(format!("{url}: {cause}")),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let cause = root_cause(&error);
        if error.is_timeout() { Self::Server(cause) } else { Self::Unreachable(cause) }
    }
}

/// The body of the server's reply.
#[derive(Deserialize)]
struct Reply {
    /// The documents for each query, best first.
    result: Vec<Vec<Found>>,
}

/// A document that a query found, with its score.
#[derive(Deserialize)]
struct Found {
    document: Document,
    score: f32,
}

#[derive(Deserialize)]
struct Document {
    /// A number or a text. Search-R1's BM25 server sends no id.
    #[serde(default)]
    id: Value,
    contents: String,
}

impl Found {
    fn into_hit(self) -> (Passage, f32) {
        let id = match self.document.id {
            Value::String(id) => id,
            Value::Null => String::new(),
            number => number.to_string(),
        };
        (Passage { id, text: self.document.contents }, self.score)
    }
}
