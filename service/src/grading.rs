//! Asks another service about several answers at once, and asks again for those that it fails on.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use forage_core::example::Example;
use forage_core::reward::TOP_VERDICT;
use forage_proto::v1::{Attempt, ComputeRewardsRequest, Grade, GradeRequest, RewardValue};
use tonic::{Code, Status};

use crate::client::{JudgeClient, RewardClient};
use crate::retry::retry;
use crate::wire::Wire;

/// Keeps weighted sums and their squares finite in f32.
const LARGEST_REWARD: f64 = 1e6;

/// Each answer's result, or why it has none.
pub type Results<T> = Vec<Result<T, Status>>;

#[derive(Clone)]
pub struct Grader {
    pub judge: JudgeClient,
    pub job_id: String,
    /// On each try.
    pub limit: Duration,
}

impl Grader {
    /// The judge's verdicts on each response. Equal responses are graded once.
    pub async fn grade(&self, example: &Example, responses: &[String], evaluation: bool) -> Results<Vec<f64>> {
        let fits = |verdicts: &[f64]| {
            verdicts.len() == example.rubric.len() && verdicts.iter().all(|each| (0.0..=TOP_VERDICT).contains(each))
        };
        let read = |Grade { verdicts, failure, failure_is_final }| match failure {
            Some(failure) if failure_is_final => Err(Status::invalid_argument(failure)),
            Some(failure) => Err(Status::internal(failure)),
            None if fits(&verdicts) => Ok(verdicts),
            None => Err(Status::internal("the verdicts do not fit the rubric")),
        };
        let call = |responses| async move {
            let (question, narrative, job_id) =
                (example.question.clone(), example.narrative.clone(), self.job_id.clone());
            let request = GradeRequest {
                question,
                narrative,
                rubric: example.rubric.clone().to_wire(),
                responses,
                job_id,
                evaluation,
            };
            Ok(self.judge.clone().grade(request).await?.into_inner().grades.into_iter().map(read).collect())
        };
        ask(responses, self.limit, call).await
    }
}

pub async fn remote_rewards(
    client: &RewardClient,
    name: &str,
    example: &Example,
    attempts: &[Attempt],
    limit: Duration,
) -> Results<f64> {
    let read = |RewardValue { value, failure }| match failure {
        Some(failure) => Err(Status::internal(failure)),
        None if value.abs() <= LARGEST_REWARD => Ok(value),
        None => Err(Status::internal(format!("{value} is not within ±{LARGEST_REWARD}"))),
    };
    let call = |attempts| async move {
        let request =
            ComputeRewardsRequest { name: name.to_owned(), example: Some(example.clone().to_wire()), attempts };
        Ok(client.clone().compute_rewards(request).await?.into_inner().rewards.into_iter().map(read).collect())
    };
    ask(attempts, limit, call).await
}

async fn ask<Item: Clone + PartialEq, T: Clone, Call>(
    items: &[Item],
    limit: Duration,
    call: impl Fn(Vec<Item>) -> Call,
) -> Results<T>
where
    Call: Future<Output = Result<Results<T>, Status>>,
{
    let first_equal: Vec<usize> =
        items.iter().map(|item| items.iter().take_while(|other| *other != item).count()).collect();
    let known = Mutex::new(vec![None; items.len()]);
    let known = || known.lock().unwrap_or_else(PoisonError::into_inner);
    let ask_the_rest = || async {
        let open: Vec<usize> =
            (0..items.len()).filter(|&index| first_equal[index] == index && known()[index].is_none()).collect();
        if open.is_empty() {
            return Ok(());
        }
        let replies = call(open.iter().map(|&index| items[index].clone()).collect()).await?;
        if replies.len() != open.len() {
            return Err(Status::internal(format!("{} results came back for {} answers", replies.len(), open.len())));
        }
        let mut outcome = Ok(());
        for (index, reply) in open.into_iter().zip(replies) {
            match reply {
                Err(failure) if failure.code() != Code::InvalidArgument => outcome = Err(failure),
                settled => known()[index] = Some(settled),
            }
        }
        outcome
    };
    let failure = retry(limit, ask_the_rest).await.err().unwrap_or_else(|| Status::internal(""));
    let failure =
        if failure.message().is_empty() { Status::new(failure.code(), failure.code().description()) } else { failure };
    first_equal.iter().map(|&index| known()[index].clone().unwrap_or_else(|| Err(failure.clone()))).collect()
}
