//! Leases, failed tasks, batches, evaluations and checkpoints within one job.

use std::time::Duration;

use forage_coordinator::state::{Batch, Hold, Pick, Refusal, Report, Role, Row};
use forage_core::advantage::Baseline;
use forage_core::task::Purpose;

use crate::harness::{Harness, SILENCE, TRAIN_ROWS, version_of};

fn rows_set_aside(harness: &Harness) -> Vec<Row> {
    let mut rows = Vec::new();
    for report in &harness.job().reports {
        if let Report::SetAside { row, .. } = report {
            rows.push(*row);
        }
    }
    rows
}

fn checkpoint_versions(harness: &Harness) -> Vec<u32> {
    harness.job().checkpoints.newest_first().map(|checkpoint| checkpoint.weights.version).collect()
}

#[test]
fn groups_stay_apart_in_task_order_however_they_arrive() {
    for arrival_order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
        let mut harness = Harness::with_job(|_| {});
        let leases = harness.lease_all("job", "actor");
        for index in arrival_order {
            assert_eq!(harness.job().batch(1), None);
            harness.finish(&leases[index]);
        }
        let Some(Batch::Ready(groups)) = harness.job().batch(1) else { panic!("the batch should be ready") };
        let tasks_in_batch: Vec<_> = groups.iter().map(|group| harness.task_of(group)).collect();
        let tasks_as_leased: Vec<_> = leases.iter().map(|lease| &lease.task).collect();
        assert_eq!(tasks_in_batch, tasks_as_leased);
    }
}

#[test]
fn a_lease_lives_on_heartbeats_and_a_late_result_is_ignored() {
    let mut harness = Harness::with_job(|_| {});
    let leases = harness.lease_all("job", "actor");

    // The actor renews only the first two of its three leases, so the third expires.
    for _ in 0..3 {
        harness.heartbeat("actor", Role::Actor, None, &leases[..2]);
        harness.advance_clock(SILENCE / 2);
    }
    let expired = &leases[2];
    let reply = harness.heartbeat("actor", Role::Actor, None, &leases);
    assert_eq!(reply.ended, [expired.id.as_str()]);

    let leased_again = harness.lease_all("job", "other");
    assert_eq!(leased_again.len(), 1);
    assert_eq!(leased_again[0].task, expired.task);

    // The group of the expired lease does not complete the batch. That of the new lease does.
    harness.finish_all(&leases);
    assert_eq!(harness.commit("job", "learner", 1), Err(Refusal::NotReady));
    harness.finish(&leased_again[0]);
    assert_eq!(harness.commit("job", "learner", 1), Ok(()));
}

#[test]
fn a_bad_example_is_set_aside_after_three_tries_and_replaced() {
    let mut harness = Harness::with_job(|_| {});
    let mut leases = harness.lease_all("job", "actor");
    let bad_row = leases[0].row();
    for _ in 0..3 {
        assert_eq!(leases[0].row(), bad_row);
        harness.fail(&leases[0]);
        leases[0] = harness.lease_all("job", "actor").remove(0);
    }
    assert_eq!(rows_set_aside(&harness), [bad_row]);
    assert!(leases.iter().all(|lease| lease.row() != bad_row));
    harness.finish_all(&leases);
    assert_eq!(harness.commit("job", "learner", 1), Ok(()));
}

#[test]
fn an_example_that_kills_its_actor_is_set_aside_and_takes_no_other_with_it() {
    let mut harness = Harness::with_job(|_| {});
    let mut leases = harness.lease_all("job", "actor");
    let deadly_row = leases[1].row();
    let mut deaths = 0;
    while harness.job().batch(1).is_none() {
        if leases.iter().any(|lease| lease.row() == deadly_row) {
            deaths += 1;
            harness.advance_clock(SILENCE + Duration::from_secs(1));
        } else {
            harness.finish_all(&leases);
        }
        leases = harness.lease_all("job", "actor");
    }
    assert_eq!(rows_set_aside(&harness), [deadly_row]);
    // Five losses cost nothing, and the next three are the task's three tries.
    assert_eq!(deaths, 8);
}

#[test]
fn a_job_in_which_everything_fails_stops_and_can_be_resumed() {
    let mut harness = Harness::with_job(|_| {});
    harness.play_waiting_tasks("job");
    harness.commit("job", "learner", 1).unwrap();
    for _ in 0..12 {
        for lease in harness.lease_all("job", "actor") {
            harness.fail(&lease);
        }
    }
    assert_eq!(harness.job().hold, Some(Hold::Failed("10 examples in a row failed, the last because it broke".into())));

    harness.cluster.resume("job", harness.now).unwrap();
    assert!(harness.lease_all("job", "actor").is_empty(), "the weights should be published again first");
    harness.commit("job", "learner", 1).unwrap();
    harness.run_to_the_end("job");
}

#[test]
fn evaluation_follows_the_warm_start_and_the_last_step_and_swaps_profiles() {
    let mut harness = Harness::with_job(|recipe| {
        recipe.warm_start.steps = 2;
        recipe.eval.every = 3;
        recipe.eval.swap_profiles = true;
        recipe.data.eval = Some("rows".into());
    });
    harness.run_to_the_end("job");

    let expected_picks = [
        Pick { row: Row::Eval(0), swapped: false },
        Pick { row: Row::Eval(1), swapped: false },
        Pick { row: Row::Eval(0), swapped: true },
        Pick { row: Row::Eval(1), swapped: true },
    ];
    let mut evaluated_versions = Vec::new();
    for report in &harness.job().reports {
        let Report::Evaluated { version, groups, swapped, .. } = report else { continue };
        let tasks: Vec<_> = groups.iter().chain(swapped).map(|group| harness.task_of(group)).collect();
        let picks: Vec<Pick> = tasks.iter().map(|task| task.example).collect();
        assert_eq!(picks, expected_picks);
        assert!(tasks.iter().all(|task| version_of(task) == *version));
        assert_eq!(swapped.len(), 2);
        evaluated_versions.push(*version);
    }
    assert_eq!(evaluated_versions, [2, 5, 6]);
}

#[test]
fn the_reference_answers_each_example_once() {
    let mut harness = Harness::with_job(|recipe| {
        recipe.train.baseline = Baseline::Contrast;
        recipe.warm_start.steps = 1;
    });
    harness.run_to_the_end("job");
    let trained: Vec<_> = harness.sent.iter().filter(|task| task.purpose == Purpose::Train).collect();
    assert_eq!(trained.len(), 2 * TRAIN_ROWS);
    for task in trained {
        assert_eq!(task.non_personalized.is_some(), task.epoch > 0);
        assert_eq!(task.reference.as_ref().unwrap().version, 1);
    }
}

#[test]
fn a_replayed_update_gets_its_old_batch_and_is_reported_once() {
    let mut harness = Harness::with_job(|_| {});
    harness.run_to_the_end("job");
    assert_eq!(harness.job().batch(1), Some(Batch::Reported(0)));
    assert_eq!(harness.commit("job", "learner", 1), Ok(()));
    assert_eq!(harness.job().version(), 4);
    assert_eq!(harness.job().report_count(), 4);
    assert_eq!(checkpoint_versions(&harness), [4, 3, 2]);
}

#[test]
fn the_best_checkpoint_outlives_a_collapse() {
    for has_eval_rows in [false, true] {
        let mut harness = Harness::with_job(|recipe| {
            recipe.train.steps = 9;
            recipe.eval.every = 1;
            if has_eval_rows {
                recipe.data.eval = Some("rows".into());
            }
        });
        while !harness.job().is_finished() {
            for lease in harness.lease_all("job", "actor") {
                let reward = if version_of(&lease.task) == 2 { 1.0 } else { 0.0 };
                harness.finish_with_reward(&lease, reward);
            }
            // The commit is refused while an evaluation comes first.
            let _ = harness.commit("job", "learner", harness.job().version() + 1);
        }

        // Without evaluation, a version is scored by the batch that made it, which the version before it played.
        let best = if has_eval_rows { 2 } else { 3 };
        assert_eq!(checkpoint_versions(&harness), [9, 8, 7, best]);
        let garbage = harness.cluster.take_garbage();
        assert_eq!(garbage.len(), 10, "{garbage:?}");
        for (_, artifact) in &garbage {
            assert!(!artifact.sha256.ends_with(&best.to_string()), "{garbage:?}");
        }
    }
}
