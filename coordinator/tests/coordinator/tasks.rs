use std::time::Duration;

use forage_coordinator::state::*;
use forage_core::advantage::Baseline;
use forage_core::task::Purpose;

use crate::{Harness, Lease, ROWS, SILENCE, version_of};

fn fail(harness: &mut Harness, (id, _): &Lease) {
    harness.cluster.finish(id, Outcome::Failure("it broke".into()), harness.now);
}

fn set_aside(harness: &Harness) -> Vec<Row> {
    harness
        .job()
        .reports
        .iter()
        .filter_map(|report| if let Report::SetAside { row, .. } = report { Some(*row) } else { None })
        .collect()
}

fn checkpoints(harness: &Harness) -> Vec<u32> {
    harness.job().checkpoints.newest_first().map(|checkpoint| checkpoint.weights.version).collect()
}

#[test]
fn groups_stay_apart_in_task_order_however_they_arrive() {
    for arrival in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
        let mut harness = Harness::with_job(|_| {});
        let leases = harness.lease_all("job", "actor");
        for index in arrival {
            assert_eq!(harness.job().batch(1), None);
            harness.finish(&leases[index]);
        }
        let Some(Batch::Ready(groups)) = harness.job().batch(1) else { panic!("the batch should be ready") };
        assert!(groups.iter().map(|group| harness.task_of(group)).eq(leases.iter().map(|(_, task)| task)));
    }
}

#[test]
fn a_lease_lives_on_heartbeats_and_a_late_result_is_ignored() {
    let mut harness = Harness::with_job(|_| {});
    let leases = harness.lease_all("job", "actor");
    let held = |count| leases.iter().take(count).map(|(id, _)| id.clone()).collect();
    for _ in 0..3 {
        harness.beat("actor", Role::Actor, None, held(2));
        harness.pass(SILENCE / 2);
    }
    assert_eq!(harness.beat("actor", Role::Actor, None, held(3)).1, [leases[2].0.clone()]);
    let again = harness.lease_all("job", "other");
    assert_eq!((again.len(), &again[0].1), (1, &leases[2].1));
    leases.iter().for_each(|lease| harness.finish(lease));
    assert_eq!(harness.commit("job", "learner", 1), Err(Refusal::NotReady));
    harness.finish(&again[0]);
    assert_eq!(harness.commit("job", "learner", 1), Ok(()));
}

#[test]
fn a_bad_example_is_set_aside_after_three_tries_and_replaced() {
    let mut harness = Harness::with_job(|_| {});
    let mut leases = harness.lease_all("job", "actor");
    let bad = leases[0].1.example.row;
    for _ in 0..3 {
        assert_eq!(leases[0].1.example.row, bad);
        fail(&mut harness, &leases[0]);
        leases[0] = harness.lease_all("job", "actor").remove(0);
    }
    assert!(set_aside(&harness) == [bad] && leases.iter().all(|(_, task)| task.example.row != bad));
    leases.iter().for_each(|lease| harness.finish(lease));
    assert_eq!(harness.commit("job", "learner", 1), Ok(()));
}

#[test]
fn an_example_that_kills_its_actor_is_set_aside_and_takes_no_other_with_it() {
    let mut harness = Harness::with_job(|_| {});
    let (mut leases, mut deaths) = (harness.lease_all("job", "actor"), 0);
    let deadly = leases[1].1.example.row;
    while harness.job().batch(1).is_none() {
        if leases.iter().any(|(_, task)| task.example.row == deadly) {
            deaths += 1;
            harness.pass(SILENCE + Duration::from_secs(1));
        } else {
            leases.iter().for_each(|lease| harness.finish(lease));
        }
        leases = harness.lease_all("job", "actor");
    }
    assert_eq!((set_aside(&harness), deaths), (vec![deadly], 8));
}

#[test]
fn a_job_in_which_everything_fails_stops_and_can_be_resumed() {
    let mut harness = Harness::with_job(|_| {});
    harness.lease_all("job", "actor").iter().for_each(|lease| harness.finish(lease));
    harness.commit("job", "learner", 1).unwrap();
    for _ in 0..12 {
        harness.lease_all("job", "actor").iter().for_each(|lease| fail(&mut harness, lease));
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
        (recipe.warm_start.steps, recipe.eval.every, recipe.eval.swap_profiles, recipe.data.eval) =
            (2, 3, true, Some("rows".into()));
    });
    harness.run_to_the_end("job");
    let mut evaluated = Vec::new();
    for report in &harness.job().reports {
        let Report::Evaluated { version, groups, swapped, .. } = report else { continue };
        let seen = groups
            .iter()
            .chain(swapped)
            .map(|group| harness.task_of(group))
            .map(|task| (task.example, version_of(task)));
        assert!(
            seen.eq([(0, false), (1, false), (0, true), (1, true)]
                .map(|(row, swapped)| (Pick { row: Row::Eval(row), swapped }, *version)))
        );
        evaluated.push((*version, swapped.len()));
    }
    assert_eq!(evaluated, [(2, 2), (5, 2), (6, 2)]);
}

#[test]
fn the_reference_answers_each_example_once() {
    let mut harness =
        Harness::with_job(|recipe| (recipe.train.baseline, recipe.warm_start.steps) = (Baseline::Contrast, 1));
    harness.run_to_the_end("job");
    let trained: Vec<_> = harness.sent.iter().filter(|task| task.purpose == Purpose::Train).collect();
    assert_eq!(trained.len(), 2 * ROWS);
    assert!(trained.iter().all(
        |task| task.non_personalized.is_some() == (task.epoch > 0) && task.reference.as_ref().unwrap().version == 1
    ));
}

#[test]
fn a_replayed_update_gets_its_old_batch_and_is_reported_once() {
    let mut harness = Harness::with_job(|_| {});
    harness.run_to_the_end("job");
    assert_eq!((harness.job().batch(1), harness.commit("job", "learner", 1)), (Some(Batch::Reported(0)), Ok(())));
    assert_eq!((harness.job().version(), harness.job().report_count(), checkpoints(&harness)), (4, 4, vec![4, 3, 2]));
}

#[test]
fn the_best_checkpoint_outlives_a_collapse() {
    for evaluated in [false, true] {
        let mut harness = Harness::with_job(|recipe| {
            (recipe.train.steps, recipe.eval.every, recipe.data.eval) = (9, 1, evaluated.then(|| "rows".into()));
        });
        while !harness.job().is_finished() {
            for lease in harness.lease_all("job", "actor") {
                harness.finish_with(&lease, f64::from(version_of(&lease.1) == 2));
            }
            let _ = harness.commit("job", "learner", harness.job().version() + 1);
        }
        // Without evaluation, a version is judged by the batch that made it.
        let best = if evaluated { 2 } else { 3 };
        assert_eq!(checkpoints(&harness), [9, 8, 7, best]);
        let garbage: Vec<String> =
            harness.cluster.take_garbage().into_iter().map(|(_, artifact)| artifact.sha256).collect();
        assert!(garbage.len() == 10 && !garbage.iter().any(|name| name.ends_with(&best.to_string())), "{garbage:?}");
    }
}
