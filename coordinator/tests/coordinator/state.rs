use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use forage_coordinator::state::{Commit, Event, LeaseId, Report, State};
use forage_core::advantage::Baseline;
use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Purpose, Task, UpdateStats, Weights};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{examples, group_for};

const TRAIN: usize = 6;

/// The state machine with a journal in memory and a clock that the test moves.
struct Harness {
    recipe: Arc<Recipe>,
    eval_count: usize,
    state: State,
    journal: Vec<Event>,
    now: Duration,
    sent: HashMap<Artifact, Task>,
}

impl Harness {
    fn new(eval_count: usize, change: impl FnOnce(&mut Recipe)) -> Self {
        let mut recipe = Recipe::default();
        (recipe.train.steps, recipe.train.groups_per_step) = (4, 3);
        change(&mut recipe);
        let recipe = Arc::new(recipe);
        let state = State::new(recipe.clone(), examples(TRAIN, eval_count));
        let mut harness =
            Self { recipe, eval_count, state, journal: Vec::new(), now: Duration::ZERO, sent: HashMap::new() };
        harness.record([]);
        harness
    }

    fn record(&mut self, events: impl IntoIterator<Item = Event>) {
        let mut events: Vec<Event> = events.into_iter().collect();
        loop {
            self.journal.extend(events.clone());
            events.into_iter().for_each(|event| self.state.apply(event));
            let Some(next) = self.state.advance(self.now) else { return };
            events = vec![next];
        }
    }

    fn restart(&mut self) {
        self.state = State::new(self.recipe.clone(), examples(TRAIN, self.eval_count));
        self.journal
            .iter()
            .for_each(|event| self.state.apply(serde_json::from_value(serde_json::json!(event)).unwrap()));
        self.record([]);
    }

    fn lease_all(&mut self) -> Vec<(LeaseId, Task)> {
        let examples = examples(TRAIN, self.eval_count);
        let leases = std::iter::from_fn(|| self.state.lease(self.now));
        leases.map(|(id, task)| (id, task.clone().with_example(examples.read(&task.example).unwrap()))).collect()
    }

    fn finish(&mut self, (id, task): &(LeaseId, Task)) {
        let artifact = Artifact::of(&self.sent.len().to_le_bytes());
        self.sent.insert(artifact.clone(), task.clone());
        let events = self.state.gather(*id, &group_for(task), artifact);
        self.record(events);
    }

    fn fail(&mut self, id: LeaseId) {
        let event = self.state.fail_task(id, "it broke".into());
        self.record(event);
    }

    fn expire_leases(&mut self) {
        self.now += Duration::from_secs(self.recipe.actor.lease_seconds);
        self.record([]);
    }

    fn commit(&mut self, version: u32) -> bool {
        let weights = Weights { version, artifact: Artifact::of(format!("weights {version}").as_bytes()) };
        let checkpoint = Some(Artifact::of(format!("checkpoint {version}").as_bytes()));
        let event = self.state.commit(Commit { weights, checkpoint, stats: UpdateStats::default() }, self.now);
        self.record(event.clone());
        event.is_some()
    }

    fn run_to_the_end(&mut self) {
        for _ in 0..100 {
            self.lease_all().iter().for_each(|lease| self.finish(lease));
            self.commit(self.state.version() + 1);
        }
        assert!(self.state.is_finished());
    }

    /// Each trained task, with the version that it went into.
    fn trained(&self) -> Vec<(u32, &Task)> {
        let batches = self.state.reports().iter().filter_map(|report| match report {
            Report::Updated { version, groups, .. } => Some(groups.iter().map(|group| (*version, &self.sent[group]))),
            _ => None,
        });
        batches.flatten().filter(|(_, task)| task.purpose == Purpose::Train).collect()
    }

    fn set_aside(&self) -> Vec<&str> {
        let reports = self.state.reports().iter();
        reports
            .filter_map(
                |report| if let Report::SetAside { example_id, .. } = report { Some(&**example_id) } else { None },
            )
            .collect()
    }
}

#[test]
fn equal_prompts_stay_apart_in_task_order_however_they_arrive() {
    for arrival in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
        let mut harness = Harness::new(0, |_| {});
        let leases = harness.lease_all();
        for index in arrival {
            assert_eq!(harness.state.batch(1), None);
            harness.finish(&leases[index]);
        }
        let batch: Vec<&Task> = harness.state.batch(1).unwrap().iter().map(|group| &harness.sent[group]).collect();
        assert_eq!(batch, leases.iter().map(|(_, task)| task).collect::<Vec<_>>());
    }
}

#[test]
fn a_lost_task_is_leased_again_and_its_late_result_is_ignored() {
    let mut harness = Harness::new(0, |_| {});
    let leases = harness.lease_all();
    leases[1..].iter().for_each(|lease| harness.finish(lease));
    assert!(harness.lease_all().is_empty());
    harness.expire_leases();
    let again = harness.lease_all();
    assert_eq!((again.len(), &again[0].1), (1, &leases[0].1));
    harness.finish(&leases[0]);
    assert!(!harness.commit(1));
    harness.finish(&again[0]);
    assert!(harness.commit(1));
}

#[test]
fn a_bad_example_is_set_aside_after_three_tries_and_replaced() {
    let mut harness = Harness::new(0, |_| {});
    let mut leases = harness.lease_all();
    let bad = leases[0].1.example.id.clone();
    for _ in 0..3 {
        assert_eq!(leases[0].1.example.id, bad);
        harness.fail(leases[0].0);
        leases[0] = harness.lease_all().remove(0);
    }
    assert_eq!(harness.set_aside(), [&bad]);
    leases.iter().for_each(|lease| harness.finish(lease));
    assert!(harness.commit(1));
    let trained: HashSet<&String> = harness.trained().iter().map(|(_, task)| &task.example.id).collect();
    assert!(trained.len() == 3 && !trained.contains(&bad));
}

#[test]
fn a_job_in_which_everything_fails_stops_and_can_be_resumed() {
    let mut harness = Harness::new(0, |_| {});
    for _ in 0..12 {
        harness.lease_all().into_iter().for_each(|(id, _)| harness.fail(id));
    }
    assert_eq!(harness.state.failure(), Some("10 examples in a row failed, the last because it broke"));
    harness.restart();
    harness.run_to_the_end();
}

#[test]
fn evaluation_follows_the_warm_start_and_the_last_step_and_swaps_profiles() {
    let mut harness = Harness::new(2, |recipe| {
        (recipe.warm_start.steps, recipe.eval.every, recipe.eval.swap_profiles) = (2, 3, true)
    });
    harness.run_to_the_end();
    let mut evaluated = Vec::new();
    for report in harness.state.reports() {
        let Report::Evaluated { version, groups, swapped, .. } = report else { continue };
        let seen = |group| {
            let Task { example, policy, .. } = &harness.sent[group];
            assert_eq!(policy.as_ref().unwrap().version, *version);
            format!("{} as {}", example.id, example.profile[0].text)
        };
        assert_eq!(groups.iter().map(seen).collect::<Vec<_>>(), ["eval0 as eval0", "eval1 as eval1"]);
        assert_eq!(swapped.iter().map(seen).collect::<Vec<_>>(), ["eval0 as eval1", "eval1 as eval0"]);
        evaluated.push(*version);
    }
    assert_eq!(evaluated, [2, 5, 6]);
}

#[test]
fn the_reference_answers_each_example_once() {
    let mut harness =
        Harness::new(0, |recipe| (recipe.train.baseline, recipe.warm_start.steps) = (Baseline::Contrast, 1));
    harness.run_to_the_end();
    assert_eq!(harness.trained().len(), 2 * TRAIN);
    for (_, task) in harness.trained() {
        assert_eq!(task.non_personalized.is_some(), task.epoch > 0);
        assert_eq!(task.reference.as_ref().unwrap().version, 1);
    }
}

#[test]
fn a_replayed_update_gets_the_same_batch_and_is_reported_once() {
    let mut harness = Harness::new(0, |_| {});
    harness.lease_all().iter().for_each(|lease| harness.finish(lease));
    let batch = harness.state.batch(1).unwrap();
    harness.run_to_the_end();
    assert_eq!(harness.state.batch(1), Some(batch));
    assert!(harness.commit(1));
    assert_eq!((harness.state.version(), harness.state.reports().len()), (4, 4));
    assert_eq!(harness.state.checkpoints().iter().map(|each| each.version).collect::<Vec<_>>(), [4, 3]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn under_any_faults_each_example_trains_once_an_epoch_within_the_lag(
        lag in 0..3_u32,
        moves in prop::collection::vec((0..16_u8, any::<prop::sample::Index>()), 0..120),
    ) {
        let mut harness = Harness::new(0, |recipe| (recipe.train.max_lag, recipe.train.steps) = (lag, 6));
        let mut leases = Vec::new();
        for (kind, which) in moves {
            match kind {
                0 => {
                    harness.restart();
                    leases.clear();
                }
                1 => harness.expire_leases(),
                2..=4 => leases.extend(harness.lease_all()),
                5..=7 => drop(harness.commit(harness.state.version() + 1)),
                _ if leases.is_empty() => {}
                8..=9 => harness.fail(which.get(&leases).0),
                // Sometimes a lease is finished twice.
                10 => harness.finish(which.get(&leases)),
                _ => harness.finish(&leases.swap_remove(which.index(leases.len()))),
            }
        }
        harness.restart();
        harness.run_to_the_end();

        let trained = harness.trained();
        let distinct: HashSet<_> = trained.iter().map(|(_, task)| (task.epoch, &task.example.id)).collect();
        prop_assert_eq!((trained.len(), distinct.len()), (18, 18));
        for (version, task) in &trained {
            prop_assert!(version - 1 - task.policy.as_ref().map_or(0, |weights| weights.version) <= lag);
        }
        let mut used: Vec<&str> = trained.iter().map(|(_, task)| &*task.example.id).chain(harness.set_aside()).collect();
        let order = examples(TRAIN, 0);
        let mut expected: Vec<String> = (0..used.len() as u64).map(|pick| order.pick(Purpose::Train, pick).0.id).collect();
        used.sort();
        expected.sort();
        prop_assert_eq!(used, expected);
    }
}
