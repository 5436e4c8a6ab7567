use forage_coordinator::state::*;

use crate::{Harness, SILENCE};

fn jobs_of(harness: &Harness, role: Role) -> Vec<&str> {
    let workers = harness.cluster.workers().values().filter(|worker| worker.role == role);
    let mut jobs: Vec<&str> = workers.map(|worker| worker.assignment.as_ref().map_or("", |own| &own.job)).collect();
    jobs.sort_unstable();
    jobs
}

fn lack(harness: &Harness, id: &str) -> Option<String> {
    harness.cluster.lack(id, harness.cluster.job(id).unwrap())
}

fn join(harness: &mut Harness, role: Role, names: &[&str]) {
    names.iter().for_each(|name| drop(harness.beat(name, role, None, Vec::new())));
}

#[test]
fn jobs_run_in_order_and_side_by_side_when_workers_are_free() {
    let mut harness = Harness::new();
    ["c", "a", "b"].into_iter().for_each(|id| harness.submit(id, |_| {}));
    assert_eq!(lack(&harness, "c").unwrap(), "no learner is running");
    join(&mut harness, Role::Learner, &["l1"]);
    assert_eq!(lack(&harness, "c").unwrap(), "no actor is running");
    join(&mut harness, Role::Actor, &["a1", "a2", "a3"]);
    assert_eq!((jobs_of(&harness, Role::Actor), lack(&harness, "c")), (vec!["c"; 3], None));
    assert_eq!(lack(&harness, "b").unwrap(), "no learner is free (jobs ahead of it: 2)");

    join(&mut harness, Role::Learner, &["l2"]);
    assert_eq!(
        [jobs_of(&harness, Role::Learner), jobs_of(&harness, Role::Actor)],
        [vec!["a", "c"], vec!["a", "c", "c"]]
    );
    harness.cluster.hold("c", Hold::Paused, harness.now).unwrap();
    harness.cluster.resume("c", harness.now).unwrap();
    assert_eq!(jobs_of(&harness, Role::Learner), ["a", "b"], "a resumed job goes to the back");
    harness.run_to_the_end("a");
    assert_eq!(
        [jobs_of(&harness, Role::Learner), jobs_of(&harness, Role::Actor)],
        [vec!["b", "c"], vec!["b", "b", "c"]]
    );
}

#[test]
fn an_evaluation_needs_no_learner() {
    let mut harness = Harness::with_job(|_| {});
    harness.submit("eval", |recipe| {
        (recipe.train.steps, recipe.data.eval, recipe.rollout.max_searches) = (0, Some("rows".into()), 1)
    });
    join(&mut harness, Role::Actor, &["actor"]);
    assert_eq!(
        (jobs_of(&harness, Role::Actor), lack(&harness, "eval").unwrap()),
        (vec!["eval"], "no retriever is running".into())
    );
}

#[test]
fn a_new_leader_leaves_a_job_with_its_learner() {
    let mut harness = Harness::with_job(|_| {});
    let (assignment, _) = harness.beat("old", Role::Learner, None, Vec::new());
    harness.flush();
    harness.crash(SILENCE / 4);
    assert_eq!(harness.beat("idle", Role::Learner, None, Vec::new()).0, None);
    assert_eq!(harness.beat("old", Role::Learner, assignment.clone(), Vec::new()).0, assignment);
}

#[test]
fn a_learner_that_was_given_up_on_cannot_commit_or_fail_the_job() {
    let mut harness = Harness::with_job(|_| {});
    let (assignment, _) = harness.beat("frozen", Role::Learner, None, Vec::new());
    harness.pass(SILENCE * 2);
    harness.lease_all("job", "actor").iter().for_each(|lease| harness.finish(lease));
    join(&mut harness, Role::Learner, &["new"]);
    assert_eq!(harness.beat("frozen", Role::Learner, assignment.clone(), Vec::new()).0, None);
    harness.cluster.fail("frozen", &assignment.unwrap(), "late".into(), harness.now);
    assert_eq!(
        [harness.commit("job", "frozen", 1), harness.commit("job", "new", 1)],
        [Err(Refusal::OtherLearner), Ok(())]
    );
    assert_eq!(harness.job().hold, None);
}

#[test]
fn a_job_that_kills_every_learner_or_every_actor_as_it_loads_fails() {
    for (role, names, expected) in
        [(Role::Learner, &["one"][..], "8 learners in a row"), (Role::Actor, &["a", "b", "c"], "8 actors in a row")]
    {
        let mut harness = Harness::with_job(|recipe| {
            (recipe.train.steps, recipe.data.eval) = ((role == Role::Learner).into(), Some("rows".into()))
        });
        for _ in 0..8 {
            assert_eq!(harness.job().hold, None);
            join(&mut harness, role, names);
            harness.pass(SILENCE * 2);
        }
        assert!(matches!(&harness.job().hold, Some(Hold::Failed(reason)) if reason.starts_with(expected)));
    }
}
