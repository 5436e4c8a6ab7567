//! A reward server that rewards short answers. docs/rewards.md shows how to run it and train with it.

use forage_proto::v1::reward_service_server::{RewardService, RewardServiceServer};
use forage_proto::v1::{ComputeRewardsRequest, ComputeRewardsResponse, RewardValue};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

/// Gives an answer of N words a reward of 1 / N.
pub struct Brevity;

#[tonic::async_trait]
impl RewardService for Brevity {
    /// The reply must have one reward for each attempt, in the same order.
    async fn compute_rewards(
        &self,
        request: Request<ComputeRewardsRequest>,
    ) -> Result<Response<ComputeRewardsResponse>, Status> {
        let mut rewards = Vec::new();
        for attempt in &request.get_ref().attempts {
            let word_count = attempt.answer.split_whitespace().count();
            let value = 1.0 / word_count.max(1) as f64;
            rewards.push(RewardValue { value, failure: None });
        }
        Ok(Response::new(ComputeRewardsResponse { rewards }))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = std::env::args().nth(1);
    let address = argument.as_deref().unwrap_or("127.0.0.1:50060").parse()?;
    println!("Serving on http://{address}");
    Server::builder().serve(address, RewardServiceServer::new(Brevity)).await?;
    Ok(())
}
