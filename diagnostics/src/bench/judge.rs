//! The `judge` workload: a model judge behind gRPC. Each step has new text, so that nothing is found in the cache.

use forage_common::failure::Failure;
use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;
use forage_core::seed::Seed;
use forage_judge_svc::Judge;
use forage_proto::v1::{Aspect, GradeRequest};
use forage_rpc::client;
use forage_rpc::server::Server;
use rand::Rng;
use serde_json::{Value, json};

use super::subject::Subject;

const QUESTION_TOKENS: u32 = 400;
const RESPONSES: usize = 6;
const RESPONSE_TOKENS: usize = 200;
const ASPECTS: usize = 4;
const ASPECT_TOKENS: usize = 50;
const PROMPT: &str = "{{ question }} {{ response }} {{ aspect.aspect }}";

pub async fn measure(subject: &Subject<'_>) -> Result<Value, Failure> {
    let recipe = recipe(subject)?;
    let prompts = [("judge".into(), PROMPT.into())].into();
    let judge = Judge::load(&JobSpec { prompts, ..JobSpec::of_recipe(recipe.clone()) }, false).await?;
    let server = Server::on_loopback(judge.into_server()).await?;
    let mut client = client::judge(server.pool());

    let mut rng = Seed::new(1).rng();
    let grade = async || {
        let response = client.grade(random_request(subject, &mut rng)).await?.into_inner();
        match response.grades.into_iter().find_map(|grade| grade.failure) {
            Some(failure) => Err(Failure::run(failure)),
            None => Ok(()),
        }
    };
    let step = subject.median_step(grade).await?;

    let computed_tokens = step.engine.computed_tokens;
    // A verdict is one token.
    let verdicts = step.engine.drawn_tokens;
    let mut figures =
        json!({"seconds_per_step": step.seconds, "computed_tokens": computed_tokens, "verdicts": verdicts});
    let flops = subject.flops(computed_tokens as f64, verdicts as f64);
    subject.compare_with_peak(&recipe, flops / step.seconds, &mut figures).await?;
    Ok(figures)
}

/// The judge is the measured model, so it takes its device and precision from the recipe's `model` table.
fn recipe(subject: &Subject) -> Result<Recipe, Failure> {
    let mut recipe = subject.recipe(json!({"judge": {"backend": "model"}}))?;
    let tokens = subject.prompt_tokens(QUESTION_TOKENS) + RESPONSES * ASPECTS * (RESPONSE_TOKENS + ASPECT_TOKENS);
    recipe.judge.kv_cache_mb = subject.kv_cache_mb(&recipe, tokens);
    recipe.judge.model = subject.model.name();
    recipe.judge.device = recipe.model.device.clone();
    recipe.judge.dtype = recipe.model.dtype;
    Ok(recipe)
}

fn random_request(subject: &Subject, rng: &mut impl Rng) -> GradeRequest {
    let mut text = |tokens| subject.model.random_text(rng, tokens);
    let rubric = (0..ASPECTS).map(|_| Aspect { aspect: text(ASPECT_TOKENS), ..Aspect::default() }).collect();
    let question = text(subject.prompt_tokens(QUESTION_TOKENS));
    let responses = (0..RESPONSES).map(|_| text(RESPONSE_TOKENS)).collect();
    GradeRequest { question, responses, rubric, ..GradeRequest::default() }
}
