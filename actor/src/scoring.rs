//! Gives trajectories their rewards.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use forage_core::example::Example;
use forage_core::reward::{self, RewardKind, TOP_VERDICT};
use forage_core::trajectory::Trajectory;
use forage_proto::v1::GradeRequest;
use forage_service::client::retry;
use forage_service::wire::Wire;
use tonic::Status;

use crate::Actor;

/// Each distinct answer, with its verdicts once it has them.
type Verdicts = BTreeMap<String, Option<Vec<f64>>>;

impl Actor {
    /// A trajectory that the judge fails on, try after try, stays unscored, and the cause is returned. It never gets 0.
    pub(crate) async fn score(&self, example: &Example, trajectories: &mut [Trajectory]) -> Option<Status> {
        let judged = self.recipe.uses(RewardKind::Rubric);
        let answers = trajectories.iter().filter_map(|trajectory| trajectory.answer.clone()).filter(|_| judged);
        let verdicts = Mutex::new(answers.map(|answer| (answer, None)).collect());
        let failure = retry(self.call_limit(), || self.grade_the_rest(example, &verdicts)).await.err();

        let verdicts = verdicts.into_inner().unwrap_or_else(PoisonError::into_inner);
        for trajectory in trajectories {
            let own =
                trajectory.answer.as_ref().and_then(|answer| verdicts.get(answer)).cloned().unwrap_or(Some(Vec::new()));
            trajectory.score = own.map(|own| reward::score(&self.recipe, example, trajectory, own));
        }
        failure
    }

    async fn grade_the_rest(&self, example: &Example, verdicts: &Mutex<Verdicts>) -> Result<(), Status> {
        let verdicts = || verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        let responses: Vec<String> =
            verdicts().iter().filter(|(_, own)| own.is_none()).map(|(answer, _)| answer.clone()).collect();
        if responses.is_empty() {
            return Ok(());
        }
        let mut judge = self.judge.clone().ok_or_else(|| Status::failed_precondition("there is no judge"))?;
        let request = GradeRequest {
            question: example.question.clone(),
            narrative: example.narrative.clone(),
            rubric: example.rubric.clone().to_wire(),
            responses: responses.clone(),
        };
        let grades = judge.grade(request).await?.into_inner().grades;
        if grades.len() != responses.len() {
            return Err(Status::internal("the judge did not return one grade for each response"));
        }
        let mut outcome = Ok(());
        for (response, grade) in responses.into_iter().zip(grades) {
            let in_range = grade.verdicts.iter().all(|verdict| (0.0..=TOP_VERDICT).contains(verdict));
            if grade.failure.is_none() && grade.verdicts.len() == example.rubric.len() && in_range {
                verdicts().insert(response, Some(grade.verdicts));
            } else {
                outcome =
                    Err(Status::internal(grade.failure.unwrap_or_else(|| "the verdicts do not fit the rubric".into())));
            }
        }
        outcome
    }
}
