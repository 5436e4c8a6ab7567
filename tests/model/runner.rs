//! The fused runner, on the path that it takes on a CPU and on the one that it takes on a GPU.

use forage_core::codec::Token;
use forage_core::recipe::{Dtype, Lora, Runner};
use forage_core::seed::Seed;
use forage_model::decoder::{Adapter, Decoder};
use forage_model::engine::{Batcher, EngineSettings, Generation, Policy, Request, Sampling};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::shim::Trace;
use forage_model::tensors::NamedTensors;
use tch::{Kind, Tensor};
use tokio::sync::oneshot;

use super::backends::{CAPTURES, REPLAYS, StrictTwins};
use super::engine::{check_draws, request};
use crate::support::*;

/// No other tensor has this size, so it marks the KV pool in a trace.
const KV_SLOTS: usize = 9973;

type Answer = oneshot::Receiver<forage_model::Result<Generation>>;

fn batcher(decoder: Decoder) -> Batcher {
    Batcher::new(decoder, EngineSettings { kv_slots: KV_SLOTS, batch_tokens: KV_SLOTS, cores: 1 }).unwrap()
}

fn submit(batcher: &mut Batcher, request: Request) -> Answer {
    let (reply, answer) = oneshot::channel();
    batcher.submit(request, reply);
    answer
}

/// Runs the requests to their ends, and also says how many steps that took.
fn run(batcher: &mut Batcher, requests: impl IntoIterator<Item = Request>) -> (Vec<Generation>, usize) {
    let answers: Vec<Answer> = requests.into_iter().map(|request| submit(batcher, request)).collect();
    let mut steps = 0;
    while !batcher.is_idle() {
        batcher.step().unwrap();
        steps += 1;
    }
    (answers.into_iter().map(|mut answer| answer.try_recv().unwrap().unwrap()).collect(), steps)
}

fn tiny_on(placement: Placement) -> Decoder {
    Decoder::load(&tiny_folder(), placement).unwrap()
}

/// The fixture's adapter, with its B matrices times `factor`.
fn scaled_adapter(decoder: &Decoder, factor: f64) -> Adapter {
    let mut tensors = fixture_tensors("grpo.safetensors", "policy.");
    for (name, tensor) in &mut tensors {
        if name.contains("lora_B") {
            *tensor *= factor;
        }
    }
    Adapter::from_tensors(&decoder.config, decoder.placement, &LORA, &tensors).unwrap()
}

/// A rank-1 adapter written out at rank 3, with the same effect.
fn at_rank_three(tensors: &NamedTensors) -> NamedTensors {
    let repeat = |name: &str, tensor: &Tensor| tensor.repeat(if name.contains("lora_A") { [3, 1] } else { [1, 3] });
    tensors.iter().map(|(name, tensor)| (name.clone(), repeat(name, tensor))).collect()
}

/// Feeds the fixture's sequence a token at a time, in steps that also serve other weights, and reads whole
/// distributions.
fn check_against_transformers(name: &str, tokens: &[Token], placement: Placement, tolerance: f64) {
    const PROMPT: usize = 9;
    let folder = ModelFolder::local(in_project("tests/fixtures/architectures").join(name));
    let fixture = |prefix| fixture_tensors(&format!("architectures/{name}/expected.safetensors"), prefix);
    let adapter = |placement, rank, alpha, tensors: &NamedTensors| {
        let config = Decoder::load(&folder, placement).unwrap().config;
        Adapter::from_tensors(&config, placement, &Lora { rank, alpha }, tensors).unwrap()
    };
    let weights = fixture("adapter.");
    let oracle = Decoder::load(&folder, Placement::CPU.with_runner(Runner::Plain)).unwrap();
    let of_transformers = fixture("")["logits"].shallow_clone();
    let of_another_adapter = plain_logits(&oracle, Some(&adapter(Placement::CPU, 1, -3.0, &weights)), tokens);
    let of_base = plain_logits(&oracle, None, tokens);
    assert!((&of_transformers - &of_base).abs().max().double_value(&[]) > 2.0 * tolerance);

    // Five sequences are padded to eight.
    let cases = [
        (Policy::new(&adapter(placement, 1, -3.0, &weights)), &of_another_adapter),
        (Policy::new(&adapter(placement, 1, 4.0, &weights)), &of_transformers),
        (Policy::PRETRAINED, &of_base),
        (Policy::new(&adapter(placement, 3, 4.0, &at_rank_three(&weights))), &of_transformers),
        (Policy::new(&adapter(placement, 1, 4.0, &weights)), &of_transformers),
    ];
    let vocabulary: Vec<Token> = (0..oracle.config.vocabulary as Token).collect();
    let mut batcher = batcher(Decoder::load(&folder, placement).unwrap());
    let mut actual = Vec::new();
    let mut expected = Vec::new();
    for length in PROMPT..=tokens.len() {
        let sampling = Sampling { allowed: Some(vocabulary.clone()), ..Sampling::greedy() };
        let ask = |policy| Request { sampling: sampling.clone(), ..request(&tokens[..length], policy, 0, 1) };
        let (generations, steps) = run(&mut batcher, cases.iter().map(|(policy, _)| ask(policy)));
        assert_eq!(steps, 1, "one step should serve all the weights");
        for (generation, (_, logits)) in generations.iter().zip(&cases) {
            actual.push(Tensor::from_slice(&generation.choices).log());
            expected.push(logits.get(length as i64 - 1).log_softmax(0, Kind::Float));
        }
    }
    assert_close(&Tensor::stack(&actual, 0), &Tensor::stack(&expected, 0), tolerance);
}

#[test]
fn every_family_matches_transformers_with_padding_and_mixed_adapters() {
    let inputs = fixture_json("architectures/inputs.json");
    let tokens: Vec<Token> = serde_json::from_value(inputs["sequences"][0].clone()).unwrap();
    let bf16 = Placement::new("cpu", Dtype::Bf16).unwrap();
    for name in inputs["names"].as_array().unwrap() {
        let name = name.as_str().unwrap();
        println!("{name}");
        check_against_transformers(name, &tokens, Placement::CPU, 1e-4);
        check_against_transformers(name, &tokens, Placement::CPU.with_cpu_kernel(true), 1e-4);

        let replays_before = REPLAYS.get();
        check_against_transformers(name, &tokens, Placement::CPU.with_backend(&StrictTwins), 1e-4);
        assert_eq!(REPLAYS.get() - replays_before, 16, "every step after the first decode step should be a replay");
        check_against_transformers(name, &tokens, bf16.with_backend(&StrictTwins), 0.25);
    }
}

#[test]
fn the_plain_runner_draws_the_same_tokens_one_version_at_a_time() {
    let adapter = fixture_adapter(&tiny(false), "policy.");
    let policies = [Policy::new(&adapter), Policy::PRETRAINED];
    let generate = |runner| {
        let requests = (0..4).map(|seed| request(&random_tokens(seed, 12), &policies[seed as usize % 2], seed, 6));
        let (generations, steps) = run(&mut batcher(tiny_on(Placement::CPU.with_runner(runner))), requests);
        check_draws(&tiny(false), Some(&adapter), &random_tokens(2, 12), &generations[2].draws);
        let tokens: Vec<Token> = generations.iter().flat_map(|each| &each.draws).map(|draw| draw.token).collect();
        (tokens, steps)
    };
    let (fused_tokens, fused_steps) = generate(Runner::Fused);
    let (plain_tokens, plain_steps) = generate(Runner::Plain);
    assert_eq!(plain_tokens, fused_tokens);
    assert_eq!([fused_steps, plain_steps], [6, 12]);
}

#[test]
fn a_step_takes_eight_adapters_and_never_mixes_an_isolated_one() {
    let decoder = tiny(true);
    let adapters: Vec<Adapter> = (0..10).map(|index| scaled_adapter(&decoder, 0.2 * f64::from(index))).collect();
    let prompt = random_tokens(1, 8);
    let requests = adapters.iter().map(|adapter| request(&prompt, &Policy::new(adapter), 1, 3));
    let (generations, steps) = run(&mut batcher(decoder.share()), requests);
    assert_eq!(steps, 2 * 3);
    for (generation, adapter) in generations.iter().zip(&adapters) {
        check_draws(&decoder, Some(adapter), &prompt, &generation.draws);
    }

    let policies = [Policy::PRETRAINED, Policy::new(&adapters[1]).isolated(), Policy::new(&adapters[2])];
    let (_, steps) = run(&mut batcher(decoder), policies.iter().map(|policy| request(&prompt, policy, 1, 3)));
    assert_eq!(steps, 2 * 3);
}

#[test]
fn a_graph_survives_new_lora_versions_and_any_lengths() {
    let oracle = tiny(false);
    let mut batcher = batcher(tiny_on(Placement::CPU.with_backend(&StrictTwins)));
    for version in 1..5 {
        let adapter = scaled_adapter(&oracle, 0.3 * version as f64);
        let policy = Policy::new(&adapter);
        // Three and four sequences have the same padded size.
        let prompts: Vec<_> = (0..3 + version % 2).map(|seed| random_tokens(seed, 7 * version as usize)).collect();
        let (generations, _) = run(&mut batcher, prompts.iter().map(|prompt| request(prompt, &policy, 1, 4)));
        check_draws(&oracle, Some(&adapter), &prompts[2], &generations[2].draws);
    }
    assert_eq!([CAPTURES.get(), REPLAYS.get()], [1, 4 * 3 - 1]);
}

#[test]
fn a_graph_survives_a_reload_of_the_whole_model_but_not_a_new_one() {
    let placement = Placement::CPU.with_backend(&StrictTwins);
    let weights = |factor: f64| -> NamedTensors {
        let views: NamedTensors = tiny(false).units().flat_map(|unit| unit.views()).collect();
        views.into_iter().map(|(name, weight)| (name, weight * factor)).collect()
    };
    let prompt = random_tokens(1, 10);
    let mut batcher = batcher(tiny_on(placement));
    let mut play = |decoder: Decoder, factor: f64| {
        let policy = Policy::whole(decoder);
        let (generations, _) = run(&mut batcher, [request(&prompt, &policy, 1, 4)]);
        let oracle = Decoder::read(tiny(false).config, &weights(factor), Placement::CPU).unwrap();
        check_draws(&oracle, None, &prompt, &generations[0].draws);
        policy.into_decoder().unwrap()
    };

    let first = play(tiny_on(placement), 1.0);
    let second = play(first.reload(&weights(0.9)).unwrap(), 0.9);
    assert_eq!(CAPTURES.get(), 1);

    // Weights that someone else still uses are never written over.
    let still_in_use = second.share();
    play(second.reload(&weights(0.8)).unwrap(), 0.8);
    play(still_in_use, 0.9);
    assert_eq!(CAPTURES.get(), 2);
}

/// A decode step with two adapters and the base model, top-p, and guided choices.
fn trace_decode_step(sequences: u64, length: usize) -> Trace {
    let decoder = tiny(true);
    let policies =
        [Policy::new(&scaled_adapter(&decoder, 1.0)), Policy::new(&scaled_adapter(&decoder, 0.5)), Policy::PRETRAINED];
    let mut batcher = batcher(decoder);
    let mut answers = Vec::new();
    for index in 0..sequences {
        let allowed = if index % 2 == 0 { Some(vec![7, 9]) } else { None };
        let sampling = Sampling { temperature: 1.0, top_p: 0.9, allowed, seed: Seed::new(index) };
        let request = request(&random_tokens(index, length), &policies[index as usize % 3], index, 5);
        answers.push(submit(&mut batcher, Request { sampling, ..request }));
    }
    batcher.step().unwrap();
    Trace::of(|| assert_eq!(batcher.step().unwrap() as u64, sequences))
}

#[test]
fn a_decode_step_syncs_once_and_makes_as_many_calls_at_any_size() {
    let small = trace_decode_step(3, 5);
    assert!(small.operations() > 50, "the trace should see the model's calls");
    for trace in [trace_decode_step(70, 5), trace_decode_step(3, 900), small] {
        assert_eq!(trace.syncs(), 1);
        assert_eq!(trace.operations(), trace_decode_step(3, 5).operations());
    }
}

/// The calls that read the KV pool and give a tensor with other memory.
fn copies_of_cached_kv(trace: &Trace) -> Vec<&str> {
    let mut copies = Vec::new();
    for call in &trace.calls {
        let Some(pool) = call.inputs.iter().find(|input| input.shape.first() == Some(&(KV_SLOTS as i64))) else {
            continue;
        };
        if call.outputs.iter().any(|output| output.storage != pool.storage) {
            copies.push(call.name.as_str());
        }
    }
    copies
}

#[test]
fn no_operation_copies_cached_kv() {
    let trace = trace_decode_step(4, 200);
    assert!(trace.calls.iter().any(|call| call.name == "forage::attend"));
    assert_eq!(copies_of_cached_kv(&trace), [] as [&str; 0]);

    // Attention's twin does gather its keys, which shows that a copy would be seen.
    let mut with_twins = batcher(tiny(false));
    let _answer = submit(&mut with_twins, request(&random_tokens(1, 9), &Policy::PRETRAINED, 0, 2));
    let trace = Trace::of(|| assert_eq!(with_twins.step().unwrap(), 9));
    assert!(copies_of_cached_kv(&trace).contains(&"aten::index_select"));
}

#[test]
fn logits_that_are_not_finite_fail_the_step_under_any_sampling() {
    let decoder = tiny(true);
    let broken = Policy::new(&scaled_adapter(&decoder, f64::NAN));
    let sampled = Sampling { temperature: 1.0, ..Sampling::greedy() };
    let samplings = [
        Sampling::greedy(),
        Sampling { top_p: 0.5, ..sampled.clone() },
        Sampling { allowed: Some(vec![4, 5]), ..sampled.clone() },
        sampled,
    ];
    for sampling in samplings {
        let mut batcher = batcher(decoder.share());
        let _answer = submit(&mut batcher, Request { sampling, ..request(&[5, 6], &broken, 0, 1) });
        assert!(batcher.step().unwrap_err().to_string().contains("not finite"));
    }
}

#[test]
fn bf16_logits_are_not_rounded_to_bf16() {
    let decoder = tiny_on(Placement::new("cpu", Dtype::Bf16).unwrap());
    let hidden = decoder.embed(&random_tokens(1, 5));
    let head = decoder.units().flat_map(|unit| unit.views()).find(|(name, _)| name == "lm_head.weight").unwrap().1;
    let exact = decoder.features(&hidden).to_kind(Kind::Double).mm(&head.to_kind(Kind::Double).tr());
    assert!((exact.to_kind(Kind::BFloat16) - &exact).abs().max().double_value(&[]) > 1e-3);
    assert_close(&decoder.logits(&hidden), &exact, 1e-5);
}
