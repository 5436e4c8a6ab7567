//! Clients of Forage's services.

use std::time::Duration;

use forage_core::root_cause;
use forage_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use forage_proto::v1::job_service_client::JobServiceClient;
use forage_proto::v1::judge_service_client::JudgeServiceClient;
use forage_proto::v1::retriever_service_client::RetrieverServiceClient;
use forage_proto::v1::reward_service_client::RewardServiceClient;
use tonic::transport::{Channel, Endpoint};

use crate::LARGEST_MESSAGE;
use crate::pool::Pool;

pub type CoordinatorClient = CoordinatorServiceClient<Pool>;
pub type JobClient = JobServiceClient<Pool>;
pub type JudgeClient = JudgeServiceClient<Pool>;
pub type RetrieverClient = RetrieverServiceClient<Pool>;
pub type RewardClient = RewardServiceClient<Channel>;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub fn coordinator(pool: Pool) -> CoordinatorClient {
    CoordinatorClient::new(pool).max_decoding_message_size(LARGEST_MESSAGE)
}

pub fn jobs(pool: Pool) -> JobClient {
    JobClient::new(pool).max_decoding_message_size(LARGEST_MESSAGE)
}

pub fn judge(pool: Pool) -> JudgeClient {
    JudgeClient::new(pool).max_decoding_message_size(LARGEST_MESSAGE)
}

pub fn retriever(pool: Pool) -> RetrieverClient {
    RetrieverClient::new(pool).max_decoding_message_size(LARGEST_MESSAGE)
}

fn reward_endpoint(url: &str) -> Result<Endpoint, String> {
    Ok(Endpoint::from_shared(url.to_owned())
        .map_err(|_| format!("{url} is not an address"))?
        .connect_timeout(CONNECT_LIMIT))
}

/// It is a user's server, so it gets no token.
pub fn reward(url: &str) -> Result<RewardClient, String> {
    Ok(RewardClient::new(reward_endpoint(url)?.connect_lazy()))
}

pub async fn check_reward(url: &str) -> Result<(), String> {
    reward_endpoint(url)?
        .connect()
        .await
        .map(drop)
        .map_err(|error| format!("{url} cannot be reached: {}", root_cause(&error)))
}
