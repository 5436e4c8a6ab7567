//! Which jobs get which workers, and what happens when workers die.

use forage_coordinator::state::{Assignment, Hold, Refusal, Role};

use crate::harness::{Harness, SILENCE};

/// The job of each worker of a role, sorted. A worker without a job is listed as "".
fn jobs_of(harness: &Harness, role: Role) -> Vec<&str> {
    let mut jobs = Vec::new();
    for worker in harness.cluster.workers().values() {
        if worker.role == role {
            jobs.push(worker.assignment.as_ref().map_or("", |assignment| &assignment.job));
        }
    }
    jobs.sort_unstable();
    jobs
}

fn why_waiting(harness: &Harness, id: &str) -> Option<String> {
    harness.cluster.lack(id, harness.cluster.job(id).unwrap())
}

fn join(harness: &mut Harness, role: Role, names: &[&str]) {
    for name in names {
        harness.heartbeat(name, role, None, &[]);
    }
}

/// Sends a heartbeat in which a learner reports an assignment. Returns the assignment that it is given.
fn learner_heartbeat(harness: &mut Harness, name: &str, reported: Option<Assignment>) -> Option<Assignment> {
    harness.heartbeat(name, Role::Learner, reported, &[]).assignment
}

#[test]
fn jobs_run_in_order_and_side_by_side_when_workers_are_free() {
    let mut harness = Harness::new();
    for id in ["c", "a", "b"] {
        harness.submit(id, |_| {});
    }
    assert_eq!(why_waiting(&harness, "c").unwrap(), "no learner is running");
    join(&mut harness, Role::Learner, &["l1"]);
    assert_eq!(why_waiting(&harness, "c").unwrap(), "no actor is running");
    join(&mut harness, Role::Actor, &["a1", "a2", "a3"]);
    assert_eq!(jobs_of(&harness, Role::Actor), ["c", "c", "c"]);
    assert_eq!(why_waiting(&harness, "c"), None);
    assert_eq!(why_waiting(&harness, "b").unwrap(), "no learner is free (jobs ahead of it: 2)");

    join(&mut harness, Role::Learner, &["l2"]);
    assert_eq!(jobs_of(&harness, Role::Learner), ["a", "c"]);
    assert_eq!(jobs_of(&harness, Role::Actor), ["a", "c", "c"]);

    harness.cluster.hold("c", Hold::Paused, harness.now).unwrap();
    harness.cluster.resume("c", harness.now).unwrap();
    assert_eq!(jobs_of(&harness, Role::Learner), ["a", "b"], "a resumed job goes to the back");

    harness.run_to_the_end("a");
    assert_eq!(jobs_of(&harness, Role::Learner), ["b", "c"]);
    assert_eq!(jobs_of(&harness, Role::Actor), ["b", "b", "c"]);
}

#[test]
fn an_evaluation_needs_no_learner() {
    let mut harness = Harness::with_job(|_| {});
    harness.submit("eval", |recipe| {
        recipe.train.steps = 0;
        recipe.data.eval = Some("rows".into());
        recipe.rollout.max_searches = 1;
    });
    join(&mut harness, Role::Actor, &["actor"]);
    assert_eq!(jobs_of(&harness, Role::Actor), ["eval"]);
    assert_eq!(why_waiting(&harness, "eval").unwrap(), "no retriever is running");
}

#[test]
fn a_new_leader_leaves_a_job_with_its_learner() {
    let mut harness = Harness::with_job(|_| {});
    let assignment = learner_heartbeat(&mut harness, "old", None);
    harness.flush();
    harness.restart_leader(SILENCE / 4);
    assert_eq!(learner_heartbeat(&mut harness, "idle", None), None);
    assert_eq!(learner_heartbeat(&mut harness, "old", assignment.clone()), assignment);
}

#[test]
fn a_learner_that_was_given_up_on_cannot_commit_or_fail_the_job() {
    let mut harness = Harness::with_job(|_| {});
    let assignment = learner_heartbeat(&mut harness, "frozen", None).unwrap();
    harness.advance_clock(SILENCE * 2);
    harness.play_waiting_tasks("job");
    join(&mut harness, Role::Learner, &["new"]);

    assert_eq!(learner_heartbeat(&mut harness, "frozen", Some(assignment.clone())), None);
    harness.cluster.fail("frozen", &assignment, "late".into(), harness.now);
    assert_eq!(harness.commit("job", "frozen", 1), Err(Refusal::OtherLearner));
    assert_eq!(harness.commit("job", "new", 1), Ok(()));
    assert_eq!(harness.job().hold, None);
}

/// Lets the named workers join and go silent eight times over. Returns the reason why the job then fails.
fn failure_after_eight_deaths(role: Role, names: &[&str]) -> String {
    let mut harness = Harness::with_job(|recipe| {
        // A job that only evaluates gets actors without waiting for a learner.
        recipe.train.steps = if role == Role::Learner { 1 } else { 0 };
        recipe.data.eval = Some("rows".into());
    });
    for _ in 0..8 {
        assert_eq!(harness.job().hold, None);
        join(&mut harness, role, names);
        harness.advance_clock(SILENCE * 2);
    }
    match &harness.job().hold {
        Some(Hold::Failed(reason)) => reason.clone(),
        hold => panic!("the job should have failed, but its hold is {hold:?}"),
    }
}

#[test]
fn a_job_that_kills_every_learner_or_every_actor_as_it_loads_fails() {
    assert!(failure_after_eight_deaths(Role::Learner, &["one"]).starts_with("8 learners in a row"));
    assert!(failure_after_eight_deaths(Role::Actor, &["a", "b", "c"]).starts_with("8 actors in a row"));
}
