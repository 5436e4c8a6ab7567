//! The judge and the engine by themselves. Each step has new text, so that nothing is found in a cache.

use std::time::Instant;

use forage_common::failure::Failure;
use forage_core::job::JobSpec;
use forage_core::seed::Seed;
use forage_judge_svc::Judge;
use forage_model::decoder::Decoder;
use forage_model::engine::{Engine, Load, Policy, Request, Sampling};
use forage_model::placement::Placement;
use forage_proto::v1::{Aspect, GradeRequest};
use forage_service::client;
use forage_service::server::Server;
use serde_json::{Value, json};

use super::measuring::percentile;
use super::subject::Subject;

const RESPONSES: [usize; 2] = [6, 200];
const ASPECTS: [usize; 2] = [4, 50];
const SEQUENCES: [usize; 3] = [1, 5, 40];
const NEW_TOKENS: usize = 64;

/// The median seconds of the timed steps, with the engine's load before and after the step nearest to it.
async fn median_step(
    subject: &Subject<'_>,
    mut step: impl AsyncFnMut() -> Result<(), Failure>,
) -> Result<(f64, [Load; 2]), Failure> {
    let mut steps = Vec::new();
    for _ in 0..subject.arguments.warm_up + subject.arguments.steps {
        let (started, before) = (Instant::now(), Load::now());
        step().await?;
        steps.push((started.elapsed().as_secs_f64(), [before, Load::now()]));
    }
    let timed = &steps[subject.arguments.warm_up as usize..];
    let median = percentile(&mut Vec::from_iter(timed.iter().map(|(seconds, _)| *seconds)), 0.5);
    let nearest = timed.iter().min_by(|a, b| (a.0 - median).abs().total_cmp(&(b.0 - median).abs()));
    Ok((median, nearest.unwrap_or(&timed[0]).1))
}

pub async fn judge(subject: &Subject<'_>) -> Result<Value, Failure> {
    let (stage, mut rng, mut recipe) =
        (&subject.stage, Seed::new(1).rng(), subject.recipe(json!({"judge": {"backend": "model"}}))?);
    let question = subject.prompt_tokens(400);
    recipe.judge.kv_cache_mb =
        subject.kv_cache_mb(&recipe, question + RESPONSES[0] * ASPECTS[0] * (RESPONSES[1] + ASPECTS[1]));
    (recipe.judge.model, recipe.judge.device, recipe.judge.dtype) =
        (stage.name(), recipe.model.device.clone(), recipe.model.dtype);
    let prompts = [("judge".into(), "{{ question }} {{ response }} {{ aspect.aspect }}".into())].into();
    let judge = Judge::load(&JobSpec { prompts, ..JobSpec::of_recipe(recipe.clone()) }, false).await?;
    let server = Server::on_loopback(judge.into_server()).await?;
    let mut client = client::judge(server.pool());
    let grade = async || {
        let mut texts = |[count, length]: [usize; 2]| Vec::from_iter((0..count).map(|_| stage.text(&mut rng, length)));
        let rubric = texts(ASPECTS).into_iter().map(|aspect| Aspect { aspect, ..Aspect::default() }).collect();
        let request = GradeRequest {
            question: texts([1, question]).concat(),
            responses: texts(RESPONSES),
            rubric,
            ..GradeRequest::default()
        };
        let grades = client.grade(request).await?.into_inner().grades;
        grades.into_iter().find_map(|grade| grade.failure).map_or(Ok(()), |failure| Err(Failure::run(failure)))
    };
    let (seconds, [before, after]) = median_step(subject, grade).await?;
    let (tokens, verdicts) = (after.computed_tokens - before.computed_tokens, after.drawn_tokens - before.drawn_tokens);
    let mut figures = json!({"seconds_per_step": seconds, "computed_tokens": tokens, "verdicts": verdicts});
    subject
        .compare_with_peak(&recipe, subject.flops(tokens as f64, verdicts as f64), seconds, &mut figures)
        .await
        .map(|()| figures)
}

/// A step is the largest batch. The rates count each batch's whole time, its prompts' included.
pub async fn decode(subject: &Subject<'_>) -> Result<Value, Failure> {
    let (stage, mut rng, recipe, prompt) =
        (&subject.stage, Seed::new(1).rng(), subject.recipe(json!({}))?, subject.prompt_tokens(128));
    let decoder = Decoder::open(stage.folder.clone(), Placement::of(&recipe.model)?).await?;
    let engine =
        Engine::for_recipe(&recipe, decoder, subject.kv_cache_mb(&recipe, SEQUENCES[2] * (prompt + NEW_TOKENS)))?;
    let (mut figures, mut flops, mut last) = (json!({}), 0.0, 0.0);
    for sequences in SEQUENCES {
        let generate = async || {
            let request = |index| Request {
                tokens: stage.tokens(&mut rng, prompt),
                policy: Policy::PRETRAINED,
                sampling: Sampling { temperature: 1.0, seed: Seed::new(index), ..Sampling::greedy() },
                max_tokens: NEW_TOKENS,
                stop: Box::new(|_| false),
            };
            let generations = engine.generate_together((0..sequences as u64).map(request).collect()).await;
            generations.into_iter().try_for_each(|generation| generation.map(drop).map_err(Failure::from))
        };
        let (seconds, [before, after]) = median_step(subject, generate).await?;
        let drawn = (sequences * NEW_TOKENS) as f64;
        figures[format!("tokens_per_second_{sequences}")] = (drawn / seconds).into();
        figures[format!("prefill_seconds_{sequences}")] = (after.prefill_seconds - before.prefill_seconds).into();
        figures[format!("decode_seconds_{sequences}")] = (after.decode_seconds - before.decode_seconds).into();
        (flops, last) = (subject.flops((after.computed_tokens - before.computed_tokens) as f64, drawn), seconds);
    }
    figures["seconds_per_step"] = last.into();
    subject.compare_with_peak(&recipe, flops, last, &mut figures).await.map(|()| figures)
}
