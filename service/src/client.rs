//! Clients of Forage's services, and how a failed call is tried again.

use std::time::Duration;

use forage_core::root_cause;
use forage_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use forage_proto::v1::judge_service_client::JudgeServiceClient;
use forage_proto::v1::retriever_service_client::RetrieverServiceClient;
use forage_proto::v1::reward_service_client::RewardServiceClient;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::LARGEST_MESSAGE;

pub type CoordinatorClient = CoordinatorServiceClient<Channel>;
pub type JudgeClient = JudgeServiceClient<Channel>;
pub type RetrieverClient = RetrieverServiceClient<Channel>;
pub type RewardClient = RewardServiceClient<Channel>;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
pub const TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub fn coordinator(channel: Channel) -> CoordinatorClient {
    CoordinatorClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE)
}

pub fn judge(channel: Channel) -> JudgeClient {
    JudgeClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE)
}

pub fn retriever(channel: Channel) -> RetrieverClient {
    RetrieverClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE)
}

/// Connects at once, so that a wrong address is found before any training. It reconnects by itself later.
pub async fn reward(url: &str) -> Result<RewardClient, String> {
    let explain = |error: tonic::transport::Error| format!("{url} cannot be reached: {}", root_cause(&error));
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(explain)?;
    Ok(RewardClient::new(endpoint.connect_timeout(CONNECT_LIMIT).connect().await.map_err(explain)?))
}

/// Makes up to [`TRIES`] calls of at most `limit` each, pausing longer each time. A refusal is final.
pub async fn retry<T, Call>(limit: Duration, mut call: impl FnMut() -> Call) -> Result<T, Status>
where
    Call: Future<Output = Result<T, Status>>,
{
    let mut tries = 1;
    loop {
        let timed_out = |_| Status::deadline_exceeded(format!("no reply within {limit:?}"));
        match tokio::time::timeout(limit, call()).await.map_err(timed_out).flatten() {
            Err(status) if tries < TRIES && may_pass(&status) => {
                tokio::time::sleep(FIRST_PAUSE * (1 << tries) / 2).await
            }
            outcome => return outcome,
        }
        tries += 1;
    }
}

fn may_pass(status: &Status) -> bool {
    use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
    matches!(
        status.code(),
        Aborted | Cancelled | DeadlineExceeded | Internal | ResourceExhausted | Unavailable | Unknown
    )
}
