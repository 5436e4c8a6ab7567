//! The inference engine: batching, the KV cache and sampling.

use std::collections::BTreeSet;

use forage_core::codec::Token;
use forage_core::seed::Seed;
use forage_core::trajectory::Draw;
use forage_model::decoder::{Adapter, Decoder};
use forage_model::engine::{Batcher, Engine, EngineSettings, Policy, Request, Sampling};
use forage_model::shim::count_calls;
use forage_model::tensors::to_vec;
use tch::{Kind, Tensor};
use tokio::sync::oneshot;

use crate::support::*;

/// A request that samples at temperature 1, and stops only after `max_tokens`.
pub fn request(tokens: &[Token], policy: &Policy, seed: u64, max_tokens: usize) -> Request {
    let sampling = Sampling { temperature: 1.0, seed: Seed::new(seed), ..Sampling::greedy() };
    Request { tokens: tokens.to_vec(), policy: policy.clone(), sampling, max_tokens, stop: Box::new(|_| false) }
}

/// Submits the requests together, and returns each one's draws.
pub async fn generate(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Vec<Draw>> {
    let generations = engine.generate_together(requests.into_iter().collect()).await;
    generations.into_iter().map(|generation| generation.unwrap().draws).collect()
}

fn tokens(draws: &[Draw]) -> Vec<Token> {
    draws.iter().map(|draw| draw.token).collect()
}

/// Compares the engine's log-probabilities with one uncached pass.
pub fn check_draws(decoder: &Decoder, adapter: Option<&Adapter>, prompt: &[Token], draws: &[Draw]) {
    let sequence = [prompt, &tokens(draws)].concat();
    let logprobs = plain_logits(decoder, adapter, &sequence).log_softmax(1, Kind::Float);
    let mut expected = Vec::new();
    for (index, draw) in draws.iter().enumerate() {
        // Each row predicts the token that follows it.
        let row = (prompt.len() + index) as i64 - 1;
        expected.push(logprobs.get(row).get(draw.token.into()));
    }
    let actual: Vec<f32> = draws.iter().map(|draw| draw.logprob).collect();
    assert_close(&Tensor::from_slice(&actual), &Tensor::stack(&expected, 0), 2e-4);
}

#[tokio::test]
async fn batching_chunking_eviction_and_the_kernel_change_nothing() {
    let oracle = tiny(false);
    let adapter = fixture_adapter(&oracle, "policy.");
    let policies = [(Policy::new(&adapter), Some(&adapter)), (Policy::PRETRAINED, None)];
    let policy_of = |index: usize| &policies[index / 5 % 2];
    let max_tokens_of = |index: usize| 3 + index % 9;
    // Prompts that are equal, that extend each other, that share a start, and that share nothing.
    let prompts: Vec<Vec<Token>> = (0..24)
        .map(|index| [random_tokens(index % 2, 9), random_tokens(index % 4, 1 + index as usize % 3 * 8)].concat())
        .collect();
    let mut sampled = BTreeSet::new();
    for (kernel, kv_slots, batch_tokens) in [(false, 4096, 512), (true, 4096, 512), (true, 45, 7), (false, 90, 1)] {
        let engine = Engine::start(tiny(kernel), EngineSettings { kv_slots, batch_tokens, cores: 1 }).unwrap();
        let mut requests = Vec::new();
        for (index, prompt) in prompts.iter().enumerate() {
            let (policy, _) = policy_of(index);
            requests.push(request(prompt, policy, index as u64, max_tokens_of(index)));
        }
        let generated = generate(&engine, requests).await;
        for (index, draws) in generated.iter().enumerate() {
            let (_, adapter) = policy_of(index);
            assert_eq!(draws.len(), max_tokens_of(index));
            check_draws(&oracle, *adapter, &prompts[index], draws);
        }
        sampled.insert(generated.iter().map(|draws| tokens(draws)).collect::<Vec<_>>());
    }
    assert_eq!(sampled.len(), 1, "the seeds alone should decide the tokens");
}

#[tokio::test]
async fn the_kernels_decode_smollm2_as_one_pass_does() {
    let prompt = random_tokens(1, 21);
    let requests = (0..3).map(|seed| request(&prompt, &Policy::PRETRAINED, seed, 6));
    for draws in generate(&engine(smol()), requests).await {
        check_draws(&smol(), None, &prompt, &draws);
    }
}

#[tokio::test]
async fn a_groups_prompt_and_an_episodes_earlier_turns_are_computed_once() {
    let engine = engine(tiny(true));
    let prompt = random_tokens(1, 100);
    let first = generate(&engine, (0..5).map(|seed| request(&prompt, &Policy::PRETRAINED, seed, 4))).await;
    let first_tokens: BTreeSet<Token> = first.iter().map(|draws| draws[0].token).collect();
    assert_eq!(first_tokens.len(), 5);
    assert_eq!(engine.computed_tokens(), 100 + 5 * 3);

    let second_turn = [prompt, tokens(&first[2]), random_tokens(2, 30)].concat();
    let second = generate(&engine, [request(&second_turn, &Policy::PRETRAINED, 2, 4)]).await;
    assert_eq!(engine.computed_tokens(), 115 + 1 + 30 + 3);
    check_draws(&tiny(false), None, &second_turn, &second[0]);
}

#[tokio::test]
async fn a_warm_engine_after_new_weights_equals_a_cold_one() {
    let old = Policy::new(&fixture_adapter(&tiny(true), "reference."));
    let new = Policy::new(&fixture_adapter(&tiny(true), "policy."));
    let warm = engine(tiny(true));
    let prompt = random_tokens(1, 40);
    let before = generate(&warm, [request(&prompt, &old, 1, 8)]).await;
    let after = generate(&warm, [request(&prompt, &new, 1, 8)]).await;
    let cold = generate(&engine(tiny(true)), [request(&prompt, &new, 1, 8)]).await;
    assert_eq!(after, cold);
    assert_ne!(after, before);
}

#[tokio::test]
async fn draws_follow_the_tempered_nucleus() {
    const DRAWS: u64 = 4000;
    let prompt = random_tokens(1, 5);
    let temperature = 0.5;
    let top_p = 0.6;
    let last_logits = plain_logits(&tiny(false), None, &prompt).get(-1);
    let probabilities = to_vec(&(last_logits / temperature).softmax(0, Kind::Float)).unwrap();
    let mut nucleus: Vec<Token> = (0..probabilities.len() as Token).collect();
    nucleus.sort_by(|&left, &right| probabilities[right as usize].total_cmp(&probabilities[left as usize]));
    let mass = |tokens: &[Token]| tokens.iter().map(|&token| f64::from(probabilities[token as usize])).sum::<f64>();
    let nucleus_size = (1..).find(|&count| mass(&nucleus[..count]) >= top_p).unwrap();
    nucleus.truncate(nucleus_size);
    let likeliest = nucleus[0];
    nucleus.sort();
    assert!(nucleus.len() > 2);

    let engine = engine(tiny(true));
    let request_with = |sampling| Request { sampling, ..request(&prompt, &Policy::PRETRAINED, 0, 1) };
    let requests =
        (0..DRAWS).map(|seed| request_with(Sampling { temperature, top_p, allowed: None, seed: Seed::new(seed) }));
    let draws = generate(&engine, requests).await.concat();
    for draw in &draws {
        assert_eq!(draw.allowed.as_ref(), Some(&nucleus));
        assert!(nucleus.contains(&draw.token));
    }
    for &token in &nucleus {
        let probability = mass(&[token]) / mass(&nucleus);
        let draws_of_token: Vec<&Draw> = draws.iter().filter(|draw| draw.token == token).collect();
        let deviation = (probability * (1.0 - probability) / DRAWS as f64).sqrt();
        let frequency = draws_of_token.len() as f64 / DRAWS as f64;
        assert!((frequency - probability).abs() < 4.0 * deviation);
        assert!((f64::from(draws_of_token[0].logprob) - probability.ln()).abs() < 1e-4);
    }
    let greedy = generate(&engine, [request_with(Sampling::greedy())]).await;
    assert_eq!(greedy[0][0].token, likeliest);
}

#[tokio::test]
async fn an_impossible_request_is_refused_and_the_engine_goes_on() {
    let engine = Engine::start(tiny(true), EngineSettings { kv_slots: 20, batch_tokens: 8, cores: 1 }).unwrap();
    for (prompt, max_tokens, cause) in
        [(&[][..], 1, "needs a prompt"), (&[352], 1, "vocabulary"), (&[5; 10], 11, "exceeds the 20")]
    {
        let refusal = engine.generate(request(prompt, &Policy::PRETRAINED, 0, max_tokens)).await.unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
    let longest_that_fits = generate(&engine, [request(&[5; 10], &Policy::PRETRAINED, 0, 10)]).await;
    assert_eq!(longest_that_fits[0].len(), 10);
}

fn batcher() -> Batcher {
    Batcher::new(tiny(false), EngineSettings { kv_slots: 4096, batch_tokens: 2048, cores: 1 }).unwrap()
}

fn submit(
    batcher: &mut Batcher,
    request: Request,
) -> oneshot::Receiver<forage_model::Result<forage_model::engine::Generation>> {
    let (reply, answer) = oneshot::channel();
    batcher.submit(request, reply);
    answer
}

#[test]
fn sequences_join_and_leave_a_running_batch() {
    let mut batcher = batcher();
    let long = submit(&mut batcher, request(&random_tokens(1, 10), &Policy::PRETRAINED, 0, 50));
    // A step returns how many tokens it computed.
    assert_eq!(batcher.step().unwrap(), 10);
    assert_eq!(batcher.step().unwrap(), 1);
    let mut short = submit(&mut batcher, request(&random_tokens(2, 6), &Policy::PRETRAINED, 0, 2));
    assert_eq!(batcher.step().unwrap(), 1 + 6);
    assert_eq!(batcher.step().unwrap(), 2);
    assert_eq!(batcher.step().unwrap(), 1);
    assert_eq!(short.try_recv().unwrap().unwrap().draws.len(), 2);
    drop(long);
    assert_eq!(batcher.step().unwrap(), 0);
    assert!(batcher.is_idle());
}

#[test]
fn a_decode_step_makes_as_many_libtorch_calls_for_40_sequences_as_for_5() {
    let policy = Policy::new(&fixture_adapter(&tiny(false), "policy."));
    let calls = |sequences: u64| {
        let mut batcher = batcher();
        // The batcher drops a request whose answer nobody waits for.
        let mut answers = Vec::new();
        for index in 0..sequences {
            let mut request = request(&random_tokens(index, 10 + index as usize), &policy, index, 10);
            request.sampling.top_p = 0.9;
            if index.is_multiple_of(3) {
                request.sampling.allowed = Some(vec![7, 9]);
            }
            answers.push(submit(&mut batcher, request));
        }
        batcher.step().unwrap();
        count_calls(|| assert_eq!(batcher.step().unwrap() as u64, sequences))
    };
    println!("calls in a decode step: {}", calls(5));
    assert!(calls(5) > 50, "the counter should see the model's calls");
    assert_eq!(calls(40), calls(5));
}
