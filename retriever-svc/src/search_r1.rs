//! A client of Search-R1's retrieval server. Queries that arrive while it is busy go together in the next request.

use std::time::Duration;

use forage_core::example::Passage;
use forage_core::root_cause;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{Hits, Result, RetrieverError};

const QUEUE: usize = 4096;
const LARGEST_BATCH: usize = 512;

struct Call {
    query: String,
    top_k: usize,
    reply: oneshot::Sender<Result<Hits>>,
}

pub struct SearchR1(mpsc::Sender<Call>);

#[derive(Deserialize)]
struct Reply {
    result: Vec<Vec<Found>>,
}

#[derive(Deserialize)]
struct Found {
    document: Document,
    score: f32,
}

#[derive(Deserialize)]
struct Document {
    /// A number or a text. Their BM25 server sends none.
    #[serde(default)]
    id: Value,
    contents: String,
}

impl SearchR1 {
    /// Tries one search, so that a wrong address is found before any training.
    pub async fn connect(url: &str, limit: Duration) -> Result<Self> {
        let url = format!("{}/retrieve", url.trim_end_matches('/').trim_end_matches("/retrieve"));
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(limit)
            .build()
            .map_err(|cause| RetrieverError::Server(cause.to_string()))?;
        let (calls, mut queue) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while queue.recv_many(&mut waiting, LARGEST_BATCH).await > 0 {
                answer(&client, &url, std::mem::take(&mut waiting)).await;
            }
        });
        let server = Self(calls);
        match server.search("forage".into(), 1).await {
            Err(RetrieverError::Server(cause)) => Err(RetrieverError::Refused(cause)),
            tried => tried.map(|_| server),
        }
    }

    pub(crate) async fn search(&self, query: String, top_k: usize) -> Result<Hits> {
        let (reply, hits) = oneshot::channel();
        // If the task is gone, the reply is dropped and the answer says so.
        drop(self.0.send(Call { query, top_k, reply }).await);
        hits.await.map_err(|_| RetrieverError::Server("the client has stopped".into()))?
    }
}

async fn answer(client: &Client, url: &str, mut calls: Vec<Call>) {
    calls.retain(|call| !call.reply.is_closed());
    let Some(top_k) = calls.iter().map(|call| call.top_k).max() else { return };
    let queries: Vec<&str> = calls.iter().map(|call| call.query.as_str()).collect();
    let mut results = post(client, url, &queries, top_k).await.map(Vec::into_iter);
    for call in calls {
        let own =
            results.as_mut().map(|results| results.next().into_iter().flatten().take(call.top_k).map(hit).collect());
        let _ = call.reply.send(own.map_err(|(kind, cause)| kind(format!("{url}: {cause}"))));
    }
}

/// A cause, and the kind of error that it is for each caller.
type Failure = (fn(String) -> RetrieverError, String);

async fn post(
    client: &Client,
    url: &str,
    queries: &[&str],
    top_k: usize,
) -> std::result::Result<Vec<Vec<Found>>, Failure> {
    let failed = |cause: String| -> Failure { (RetrieverError::Server, cause) };
    let broke_off = |error: reqwest::Error| -> Failure {
        (if error.is_timeout() { RetrieverError::Server } else { RetrieverError::Unreachable }, root_cause(&error))
    };
    let body = json!({"queries": queries, "topk": top_k, "return_scores": true}).to_string();
    let response =
        client.post(url).header(CONTENT_TYPE, "application/json").body(body).send().await.map_err(broke_off)?;
    if !response.status().is_success() {
        return Err(failed(format!("it answered {}", response.status())));
    }
    let body = response.bytes().await.map_err(broke_off)?;
    let Reply { result } =
        serde_json::from_slice(&body).map_err(|cause| failed(format!("its reply is not Search-R1's: {cause}")))?;
    if result.len() != queries.len() {
        return Err(failed(format!("it sent {} results for {} queries", result.len(), queries.len())));
    }
    Ok(result)
}

fn hit(Found { document: Document { id, contents }, score }: Found) -> (Passage, f32) {
    let id = match id {
        Value::String(id) => id,
        Value::Null => String::new(),
        other => other.to_string(),
    };
    (Passage { id, text: contents }, score)
}
