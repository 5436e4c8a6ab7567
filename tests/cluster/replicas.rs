//! A real retriever behind a mock that counts calls, or never answers one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use forage_proto::v1::retriever_service_server::{RetrieverService, RetrieverServiceServer};
use forage_proto::v1::{PutProfileRequest, PutProfileResponse, SearchRequest, SearchResponse};
use forage_retriever_svc::{Method, Retriever};
use forage_service::client;
use forage_service::pool::{Access, Pool, Spread};
use forage_service::retry::persist;
use forage_service::server::Server;
use tonic::{Request, Response, Status};

use super::rig::Rig;

struct Replica {
    inner: Retriever,
    calls: Arc<AtomicUsize>,
    /// The number of the `put_profile` call that is never answered, counting from 0.
    hangs_on: usize,
}

#[tonic::async_trait]
impl RetrieverService for Replica {
    async fn search(&self, request: Request<SearchRequest>) -> Result<Response<SearchResponse>, Status> {
        self.inner.search(request).await
    }

    async fn put_profile(&self, request: Request<PutProfileRequest>) -> Result<Response<PutProfileResponse>, Status> {
        if self.calls.fetch_add(1, Ordering::Relaxed) == self.hangs_on {
            std::future::pending::<()>().await;
        }
        self.inner.put_profile(request).await
    }
}

/// Returns the server and its count of `put_profile` calls.
async fn replica(hangs_on: usize) -> (Server, Arc<AtomicUsize>) {
    let replica = Replica { inner: Retriever::new(Method::Bm25, None, 1000), calls: Arc::default(), hangs_on };
    let calls = replica.calls.clone();
    let server = Server::on_loopback(RetrieverServiceServer::new(replica)).await.unwrap();
    (server, calls)
}

#[tokio::test]
async fn each_request_goes_to_the_next_replica_and_a_dead_one_is_passed_over() {
    let (first, first_calls) = replica(usize::MAX).await;
    let (second, second_calls) = replica(usize::MAX).await;
    let urls = format!("localhost:{},localhost:{}", first.address.port(), second.address.port());
    let retriever = client::retriever(Pool::new(&urls, Access::default(), Spread::Evenly).unwrap());
    let call_40_times = async || {
        for _ in 0..40 {
            persist(|| async { retriever.clone().put_profile(PutProfileRequest::default()).await }).await.unwrap();
        }
        [first_calls.swap(0, Ordering::Relaxed), second_calls.swap(0, Ordering::Relaxed)]
    };
    let shares = call_40_times().await;
    assert!(shares.iter().all(|&share| share >= 15), "{shares:?}");
    first.drain().await;
    assert_eq!(call_40_times().await, [0, 40]);
}

#[test]
fn a_search_that_is_never_answered_costs_its_lease_and_not_the_step() {
    let mut rig = Rig::new(2);
    let (server, calls) = rig.runtime.block_on(replica(3));
    rig.environment.insert("FORAGE_RETRIEVER", server.address.to_string());
    rig.start(&["redis", "coordinator", "judge", "learner", "actor"]);
    rig.finish(&rig.submit("--set actor.lease_seconds=3"), "out");
    assert!(calls.load(Ordering::Relaxed) > 3);
    assert_eq!(rig.project.lines("out/trajectories.jsonl").len(), 18);
}

#[test]
fn a_long_outage_of_the_judge_fails_the_job_and_blames_no_example() {
    let mut rig = Rig::new(2);
    rig.start(&["redis", "coordinator", "retriever", "learner", "actor"]);
    let failed = rig.ada("submit recipe.toml --set actor.call_seconds=2");
    assert_eq!(failed.status, Some(1), "{}", failed.stderr);
    assert!(failed.stderr.contains("waiting: no judge is running"), "{}", failed.stderr);
    assert!(failed.stderr.contains("the judge: "), "{}", failed.stderr);
    rig.start(&["judge"]);
    let id = failed.stdout.trim();
    rig.json(&format!("job resume {id}"));
    rig.finish(id, "out");
    assert!(rig.project.lines("out/set_aside.jsonl").is_empty());
}
