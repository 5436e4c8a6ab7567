//! The `decode` workload: the engine by itself. Each step has new prompts, so that nothing is found in the cache.

use forage_common::failure::Failure;
use forage_core::seed::Seed;
use forage_model::decoder::Decoder;
use forage_model::engine::{Engine, Policy, Sampling};
use forage_model::placement::Placement;
use serde_json::{Value, json};

use super::subject::Subject;
use crate::roles::{engine_settings, fixed_length_request};

const BATCH_SIZES: [usize; 3] = [1, 5, LARGEST_BATCH];
const LARGEST_BATCH: usize = 40;
const PROMPT_TOKENS: u32 = 128;
const NEW_TOKENS: usize = 64;

/// The rates count each batch's whole time, with its prompts. `seconds_per_step` is that of the largest batch.
pub async fn measure(subject: &Subject<'_>) -> Result<Value, Failure> {
    let prompt_tokens = subject.prompt_tokens(PROMPT_TOKENS);
    let mut recipe = subject.recipe(json!({}))?;
    recipe.actor.kv_cache_mb = subject.kv_cache_mb(&recipe, LARGEST_BATCH * (prompt_tokens + NEW_TOKENS));
    let decoder = Decoder::open(subject.model.folder.clone(), Placement::of(&recipe.model)?).await?;
    let settings = engine_settings(&recipe, &decoder);
    let engine = Engine::start(decoder, settings)?;

    let mut rng = Seed::new(1).rng();
    let mut figures = json!({});
    for sequences in BATCH_SIZES {
        let generate = async || {
            let mut requests = Vec::new();
            for index in 0..sequences {
                let prompt = subject.model.random_tokens(&mut rng, prompt_tokens);
                let sampling = Sampling { temperature: 1.0, seed: Seed::new(index as u64), ..Sampling::greedy() };
                requests.push(fixed_length_request(prompt, Policy::PRETRAINED, sampling, NEW_TOKENS));
            }
            for generation in engine.generate_together(requests).await {
                generation?;
            }
            Ok(())
        };
        let step = subject.median_step(generate).await?;
        let drawn_tokens = (sequences * NEW_TOKENS) as f64;
        figures[format!("tokens_per_second_{sequences}")] = (drawn_tokens / step.seconds).into();
        figures[format!("prefill_seconds_{sequences}")] = step.engine.prefill_seconds.into();
        figures[format!("decode_seconds_{sequences}")] = step.engine.decode_seconds.into();

        if sequences == LARGEST_BATCH {
            figures["seconds_per_step"] = step.seconds.into();
            let flops = subject.flops(step.engine.computed_tokens as f64, drawn_tokens);
            subject.compare_with_peak(&recipe, flops / step.seconds, &mut figures).await?;
        }
    }
    Ok(figures)
}
