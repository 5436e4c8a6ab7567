//! A remote reward that pays for short answers. docs/rewards.md shows how to run it and train with it.

use forage_proto::v1::reward_service_server::{RewardService, RewardServiceServer};
use forage_proto::v1::{ComputeRewardsRequest, ComputeRewardsResponse, RewardValue};
use tonic::{Request, Response, Status};

pub struct Brevity;

#[tonic::async_trait]
impl RewardService for Brevity {
    async fn compute_rewards(
        &self,
        request: Request<ComputeRewardsRequest>,
    ) -> Result<Response<ComputeRewardsResponse>, Status> {
        let words = request.get_ref().attempts.iter().map(|attempt| attempt.answer.split_whitespace().count());
        let rewards = words.map(|words| RewardValue { value: 1.0 / words.max(1) as f64, failure: None });
        Ok(Response::new(ComputeRewardsResponse { rewards: rewards.collect() }))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:50060".into()).parse()?;
    println!("Serving on http://{address}");
    Ok(tonic::transport::Server::builder().serve(address, RewardServiceServer::new(Brevity)).await?)
}
