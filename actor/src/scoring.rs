//! Gives trajectories their rewards.

use forage_core::evaluation::{Measured, Response};
use forage_core::example::Example;
use forage_core::reward::{self, Opinions, Reward, RewardKind};
use forage_core::task::{Purpose, Task};
use forage_core::trajectory::Trajectory;
use forage_model::generator::Generator;
use forage_proto::v1::Attempt;
use forage_service::grading::{self, Grader, Results};
use forage_service::metrics::Counter;
use forage_service::wire::rankings;
use futures::future::join_all;
use tonic::Status;

use crate::{Actor, ActorError};

const ANSWERS: Counter = Counter("answers", "Answers, by whether the judge and the reward services could score them");

impl<G: Generator> Actor<G> {
    /// A trajectory that a service fails on, try after try, stays unscored, and the cause is returned. It never gets 0.
    pub(crate) async fn score(&self, task: &Task, trajectories: &mut [Trajectory]) -> Option<Status> {
        let answered: Vec<&Trajectory> = trajectories.iter().filter(|each| each.answer.is_some()).collect();
        let mut opinions = self.gather_opinions(task, &answered).await.into_iter();
        let mut failure = None;
        for trajectory in trajectories.iter_mut() {
            match trajectory.answer.as_ref().and_then(|_| opinions.next()).unwrap_or_else(|| Ok(Opinions::default())) {
                Ok(opinions) => {
                    trajectory.score = Some(reward::score(&self.recipe, &task.example, trajectory, opinions))
                }
                Err(cause) => failure = Some(cause),
            }
        }
        let unscored = trajectories.iter().filter(|each| each.score.is_none()).count();
        for (outcome, count) in [("scored", trajectories.len() - unscored), ("unscored", unscored)] {
            ANSWERS.add(&[("job_id", &self.job_id), ("outcome", outcome)], count as f64);
        }
        failure
    }

    pub(crate) async fn measure(&self, example: &Example, trajectory: &mut Trajectory) -> Result<(), ActorError> {
        let response = Response::from(&*trajectory);
        let mut measured = Measured::new(&self.recipe, example, &response);
        if let Some(scorer) = self.bertscore.as_ref().filter(|_| !example.answers.is_empty()) {
            let references = self.recipe.f1.counted(&example.answers).to_vec();
            measured.set("bertscore", scorer.best_f1(response.output, references).await?);
        }
        trajectory.metrics = measured.values;
        Ok(())
    }

    async fn gather_opinions(&self, task: &Task, answered: &[&Trajectory]) -> Results<Opinions> {
        let terms: Vec<&Reward> = self.recipe.rewards.iter().filter(|term| term.kind == RewardKind::Remote).collect();
        let remote = join_all(terms.iter().map(|term| self.ask_remote(term, &task.example, answered)));
        let (verdicts, remote) = tokio::join!(self.ask_judge(task, answered), remote);
        let combine = |(index, verdicts): (usize, Result<Vec<f64>, Status>)| {
            let values = terms.iter().zip(&remote).map(|(term, values)| match &values[index] {
                Ok(value) => Ok((term.metric(), *value)),
                Err(cause) => Err(Status::new(cause.code(), format!("{}: {}", term.metric(), cause.message()))),
            });
            Ok(Opinions {
                verdicts: verdicts
                    .map_err(|cause| Status::new(cause.code(), format!("the judge: {}", cause.message())))?,
                remote: values.collect::<Result<_, _>>()?,
            })
        };
        verdicts.into_iter().enumerate().map(combine).collect()
    }

    async fn ask_judge(&self, task: &Task, answered: &[&Trajectory]) -> Results<Vec<f64>> {
        let answers: Vec<String> = answered.iter().filter_map(|each| each.answer.clone()).collect();
        if !self.recipe.uses(RewardKind::Rubric) {
            return vec![Ok(Vec::new()); answers.len()];
        }
        let grader = Grader { judge: self.judge.clone(), job_id: self.job_id.clone(), limit: self.call_limit() };
        grader.grade(&task.example, &answers, task.purpose == Purpose::Evaluate).await
    }

    async fn ask_remote(&self, term: &Reward, example: &Example, answered: &[&Trajectory]) -> Results<f64> {
        let Some(client) = self.remote_rewards.get(&term.metric()) else {
            return vec![Err(Status::internal("it is not connected")); answered.len()];
        };
        let attempts: Vec<Attempt> = answered.iter().copied().map(attempt).collect();
        let name = term.name.as_deref().unwrap_or_default();
        grading::remote_rewards(client, name, example, &attempts, self.call_limit()).await
    }
}

fn attempt(trajectory: &Trajectory) -> Attempt {
    Attempt {
        answer: trajectory.answer.clone().unwrap_or_default(),
        queries: trajectory.queries.clone(),
        retrieved: rankings(trajectory.retrieved.clone()),
        well_formed: trajectory.well_formed,
        text: trajectory.texts.iter().skip(1).map(String::as_str).collect(),
    }
}
