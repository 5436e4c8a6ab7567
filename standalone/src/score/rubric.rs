//! Has the evaluation's judge grade saved answers against their rubrics.

use std::time::Duration;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_common::settings;
use forage_core::evaluation::QuestionScore;
use forage_core::recipe::{JudgeBackend, Recipe};
use forage_judge_svc::Judge;
use forage_rpc::client;
use forage_rpc::grading::Grader;
use forage_rpc::server::Server;
use futures::{StreamExt, TryStreamExt, stream};

use super::question::Question;

/// Selects the judge of `eval.judge`, and not the one that gives rewards in training.
const FOR_EVALUATION: bool = true;

/// Grades the questions that have a rubric, and sets their `rubric` metric. Returns the verdicts in the same order.
pub async fn grade(
    recipe: &Recipe,
    questions: &mut [Question],
    progress: &Progress,
) -> Result<Vec<QuestionScore>, Failure> {
    let with_rubric: Vec<&mut Question> =
        questions.iter_mut().filter(|question| !question.example.rubric.is_empty()).collect();
    if with_rubric.is_empty() {
        return Ok(Vec::new());
    }
    if recipe.eval_judge().backend == JudgeBackend::Similarity {
        progress.say("Grading by similarity, a stand-in. For the paper's metric, set judge.backend and judge.model");
    }

    // The judge is called over gRPC, so that grading takes the same path as it does in a job.
    let spec = settings::spec(recipe.clone())?;
    let judge = Judge::load(&spec, FOR_EVALUATION).await?;
    let server = Server::on_loopback(judge.into_server()).await?;
    let limit = Duration::from_secs(recipe.actor.call_seconds);
    let grader = Grader { judge: client::judge(server.pool()), job_id: String::new(), limit };

    progress.count("grading", with_rubric.len() as u64);
    let gradings = stream::iter(with_rubric).map(|question| grade_question(&grader, question, progress));
    gradings.buffered(recipe.actor.concurrent_tasks).try_collect().await
}

async fn grade_question(
    grader: &Grader,
    question: &mut Question,
    progress: &Progress,
) -> Result<QuestionScore, Failure> {
    let example = &question.example;
    let verdicts = match &question.response {
        Some(response) if !response.output.is_empty() => {
            let answers = std::slice::from_ref(&response.output);
            let graded = grader.grade(example, answers, FOR_EVALUATION).await.remove(0);
            graded
                .map_err(|cause| Failure::run(format!("the judge failed on {:?}: {}", example.id, cause.message())))?
        }
        // As in training, an empty answer scores 0 without a call to the judge.
        _ => Vec::new(),
    };
    let aspects = example.rubric.iter().map(|item| item.aspect.clone());
    let score = QuestionScore::new(&example.id, aspects, &verdicts);
    question.measured.set("rubric", score.score);
    progress.advance();
    Ok(score)
}
