//! Grading saved answers.

use std::time::Duration;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_common::settings;
use forage_core::evaluation::{QuestionScore, Response};
use forage_core::recipe::{JudgeBackend, Recipe};
use forage_judge_svc::Judge;
use forage_service::client;
use forage_service::grading::Grader;
use forage_service::server::Server;
use futures::{StreamExt, TryStreamExt, stream};

use super::question::Question;

/// Has the evaluation's judge grade the questions that have a rubric. An empty answer gets 0 unjudged, as in training.
pub async fn grade(
    recipe: &Recipe,
    questions: &mut [Question],
    progress: &Progress,
) -> Result<Vec<QuestionScore>, Failure> {
    let questions: Vec<&mut Question> = questions.iter_mut().filter(|each| !each.example.rubric.is_empty()).collect();
    if questions.is_empty() {
        return Ok(Vec::new());
    }
    if recipe.eval_judge().backend == JudgeBackend::Similarity {
        progress.say("Grading by similarity, a stand-in. For the paper's metric, set judge.backend and judge.model");
    }
    let server = Server::on_loopback(Judge::load(&settings::spec(recipe.clone())?, true).await?.into_server()).await?;
    let limit = Duration::from_secs(recipe.actor.call_seconds);
    let grader = Grader { judge: client::judge(server.pool()), job_id: String::new(), limit };
    progress.count("grading", questions.len() as u64);
    let grade = async |Question { example, response, measured }: &mut Question| {
        let verdicts = match response.as_ref().filter(|response| !response.output.is_empty()) {
            Some(Response { output, .. }) => grader.grade(example, std::slice::from_ref(output), true).await.remove(0),
            None => Ok(Vec::new()),
        };
        let verdicts = verdicts
            .map_err(|cause| Failure::run(format!("the judge failed on {:?}: {}", example.id, cause.message())))?;
        let score = QuestionScore::new(&example.id, example.rubric.iter().map(|each| each.aspect.clone()), &verdicts);
        measured.set("rubric", score.score);
        progress.advance();
        Ok(score)
    };
    stream::iter(questions).map(grade).buffered(recipe.actor.concurrent_tasks).try_collect().await
}
