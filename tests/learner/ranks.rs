//! Several ranks over Gloo, each on a thread, against one.

use std::process::{Command, Stdio};
use std::{env, thread};

use forage_core::recipe::{Algorithm, Recipe, Tuning};
use forage_core::trajectory::{Draw, Group, Trajectory, Transcript};
use forage_learner::Trainer;
use forage_model::decoder::Decoder;
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::ranks::{Ranks, Rendezvous, Seat, has_nccl};
use forage_model::tensors::{NamedTensors, from_bytes};
use forage_service::metrics::memory_bytes;
use serde_json::json;
use tch::Tensor;

use super::Fixture;
use crate::cluster::rig::free_port;
use crate::support::*;

fn join(rank: usize, size: usize, port: u16) -> Ranks {
    Rendezvous::enter(Seat { rank, size, host: "127.0.0.1".into(), port }, |cause| panic!("{cause}"))
        .unwrap()
        .complete()
}

fn on_ranks<T: Send>(size: usize, recipe: &Recipe, work: impl Fn(&mut Trainer, usize) -> T + Sync) -> Vec<T> {
    let (port, work) = (free_port(), &work);
    let run = move |rank| {
        let ranks = if size == 1 { Ranks::ALONE } else { join(rank, size, port) };
        let result = work(&mut Trainer::among(ranks.clone(), recipe.clone().into(), tiny(false)).unwrap(), rank);
        ranks.any(false);
        result
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn recipe(tuning: Tuning, algorithm: Algorithm) -> Recipe {
    let mut recipe = Fixture::load().recipe();
    (recipe.train.tuning, recipe.train.algorithm, recipe.train.learning_rate) = (tuning, algorithm, 1e-3);
    (recipe.ppo.critic_learning_rate, recipe.learner.micro_batch_tokens) = (1e-3, 60);
    recipe
}

fn of_both(trainer: &Trainer, tensors: fn(&forage_learner::Trainee) -> NamedTensors) -> Tensor {
    Tensor::cat(
        &Vec::from_iter([trainer.policy()].into_iter().chain(trainer.critic()).map(|each| flat(&tensors(each)))),
        0,
    )
}

#[test]
fn ranks_match_one_and_share_the_optimizer_state() {
    let (version, groups) = (Fixture::load().version, Fixture::load().groups());
    for (tuning, algorithm) in [Tuning::Lora, Tuning::Full]
        .into_iter()
        .flat_map(|tuning| [(tuning, Algorithm::Grpo), (tuning, Algorithm::Ppo)])
    {
        let train = |trainer: &mut Trainer, _| {
            let before = of_both(trainer, |each| each.weights());
            trainer.gradient(version, &groups).unwrap();
            let gradient = of_both(trainer, |each| each.gradients());
            let stats: Vec<_> = (0..3).map(|step| trainer.update(version + step, &groups).unwrap()).collect();
            (gradient, of_both(trainer, |each| each.weights()) - before, trainer.policy().state_size(), stats)
        };
        let (gradient, update, state, stats) = on_ranks(1, &recipe(tuning, algorithm), train).remove(0);
        assert!(gradient.abs().max().double_value(&[]) > 0.02);
        for size in [2, 3] {
            let all = on_ranks(size, &recipe(tuning, algorithm), train);
            for (own_gradient, own_update, own_state, own_stats) in &all {
                assert_close(own_gradient, &gradient, 2e-6);
                let error = ((own_update - &update).norm() / update.norm()).double_value(&[]);
                println!("{tuning:?} {algorithm:?} on {size} ranks: the update differs by {error:e}");
                assert!(error < 1e-3 && own_update.equal(&all[0].1));
                assert!((state..state + 100).contains(&(own_state * size)));
                assert!(
                    (own_stats[2].loss - stats[2].loss).abs() < 1e-4
                        && (own_stats[2].grad_norm / stats[2].grad_norm - 1.0).abs() < 1e-3
                );
            }
        }
    }
}

#[test]
fn a_checkpoint_loads_under_another_number_of_ranks() {
    let (version, groups, recipe) =
        (Fixture::load().version, Fixture::load().groups(), recipe(Tuning::Full, Algorithm::Ppo));
    let saved =
        on_ranks(2, &recipe, |trainer, _| trainer.update(version, &groups).and_then(|_| trainer.checkpoint()).unwrap())
            .remove(0);
    for size in [1, 3] {
        let reload = |trainer: &mut Trainer, rank| {
            let mut source = if rank == 0 { from_bytes(&saved).unwrap() } else { NamedTensors::new() };
            trainer.load_checkpoint(&source).unwrap();
            let again = trainer.checkpoint().unwrap();
            source.remove("critic.value_head.bias");
            (again, trainer.load_checkpoint(&source).unwrap_err().to_string())
        };
        for (again, refusal) in on_ranks(size, &recipe, reload) {
            assert!(again == saved && refusal.contains("critic.value_head.bias is missing"), "{refusal}");
        }
    }
}

#[test]
fn the_nccl_path_is_compiled_in() {
    assert!(has_nccl());
}

const CRAMPED_RANK: &str = "FORAGE_TEST_CRAMPED_RANK";

/// One micro-batch's MLP makes a tensor of 260 MB. Returns the gradient, and the tokens computed.
fn wide_gradient(ranks: Ranks, once_loaded: impl FnOnce()) -> (Tensor, u64) {
    let folder = random_model(
        json!({"model_type": "llama", "hidden_size": 16, "intermediate_size": 32_768, "num_attention_heads": 2}),
    );
    let trajectory = |seed| {
        let mut transcript = Transcript::new(&random_tokens(0, 8));
        random_tokens(seed, 32)
            .into_iter()
            .for_each(|token| transcript.push_policy(Draw { token, logprob: 0.0, allowed: None }));
        Trajectory { transcript, ..Trajectory::default() }
    };
    let groups = [Group { trajectories: (1..=64).map(trajectory).collect(), ..Group::default() }];
    let mut recipe = Recipe::default();
    (recipe.warm_start.steps, recipe.train.tuning, recipe.learner.micro_batch_tokens) = (2, Tuning::Full, 1024);
    let decoder = Decoder::load(&ModelFolder::local(folder.path()), Placement::CPU).unwrap();
    let mut trainer = Trainer::among(ranks.clone(), recipe.into(), decoder).unwrap();
    once_loaded();
    trainer.gradient(1, &groups).unwrap();
    let (gradient, tokens) = (flat(&trainer.policy().gradients()), trainer.update(1, &groups).unwrap().computed_tokens);
    ranks.any(false);
    (gradient, tokens)
}

/// The second rank is this test again, in a process whose memory is really limited.
#[test]
fn when_one_rank_runs_out_of_memory_all_take_smaller_micro_batches() {
    if let Ok(port) = env::var(CRAMPED_RANK) {
        forage_model::thread::use_cores(1);
        let limit = || {
            let (own, room) = (std::process::id(), 400 << 20);
            let limit = [format!("--pid={own}"), format!("--as={}", memory_bytes(own, "VmSize").unwrap() + room)];
            assert!(Command::new("prlimit").args(limit).status().unwrap().success());
        };
        return drop(wide_gradient(join(1, 2, port.parse().unwrap()), limit));
    }
    // A rank that tries to print a backtrace with no memory left hangs, which the deadline turns into a failure.
    let (port, mut cramped) = (free_port(), Command::new("timeout"));
    cramped.arg("600").arg(env::current_exe().unwrap());
    cramped.args(["--nocapture", "--exact", thread::current().name().unwrap()]).env(CRAMPED_RANK, port.to_string());
    cramped.envs([("MALLOC_ARENA_MAX", "1"), ("RUST_BACKTRACE", "1")]);
    let cramped = cramped.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let ((gradient, tokens), (expected, fewest_tokens)) =
        (wide_gradient(join(0, 2, port), || {}), wide_gradient(Ranks::ALONE, || {}));
    let ended = cramped.wait_with_output().unwrap();
    let printed = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.success() && !printed.contains("panicked"), "{printed}");
    assert!(
        tokens > fewest_tokens + 16,
        "smaller micro-batches repeat the prompt more often: {tokens} and {fewest_tokens}"
    );
    assert!(((gradient - &expected).norm() / expected.norm()).double_value(&[]) < 1e-5);
}
