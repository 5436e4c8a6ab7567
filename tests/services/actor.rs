use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use forage_actor::Actor;
use forage_core::advantage::Baseline;
use forage_core::example::{Aspect, Example};
use forage_core::metrics::Outcomes;
use forage_core::recipe::Recipe;
use forage_core::reward::{Reward, RewardKind};
use forage_core::task::{Purpose, Task};
use forage_core::trajectory::{Author, Group, Trajectory};
use forage_learner::Trainer;
use forage_model::engine::Policy;
use forage_proto::v1::judge_service_server::{JudgeService, JudgeServiceServer};
use forage_proto::v1::{Grade, GradeRequest, GradeResponse};
use forage_retriever_svc::Method;
use forage_service::client;
use forage_service::server::Server;
use tokio::sync::Notify;
use tonic::{Request, Response, Status};

use super::serve_retriever;
use crate::support::*;

fn recipe(reward: RewardKind) -> Recipe {
    let mut recipe = Recipe { lora: LORA, rewards: vec![Reward::new(reward, 1.0)], ..Recipe::default() };
    let rollout = &mut recipe.rollout;
    (rollout.guided, rollout.max_searches, rollout.turn_tokens, rollout.query_tokens, rollout.group_size) =
        (true, 2, 10, 6, 8);
    recipe
}

fn task(id: &str) -> Task {
    let example = Example {
        id: id.into(),
        question: id.into(),
        answers: vec!["tea".into()],
        profile: passages(&["I like tea.", "a b c d e f g h i j k l m n o p q r s t u v w x y z"]),
        rubric: vec![Aspect { aspect: "tea".into(), ..Aspect::default() }],
        ..Example::default()
    };
    Task { purpose: Purpose::Train, example, epoch: 0, policy: None, reference: None, non_personalized: None }
}

async fn actor(recipe: &Recipe, judge: Option<&Server>) -> (Server, Actor) {
    let (server, retriever) = serve_retriever(Method::Bm25, None, 100).await;
    let actor = Actor {
        job_id: String::new(),
        recipe: Arc::new(recipe.clone()),
        protocol: Arc::new(protocol(&tiny_folder(), recipe)),
        engine: engine(tiny(true)),
        retriever,
        judge: client::judge(judge.unwrap_or(&server).pool()),
        remote_rewards: [].into(),
        bertscore: None,
    };
    (server, actor)
}

async fn perform(actor: &Actor, task: &Task) -> Group {
    actor.perform(task, Policy::PRETRAINED, Policy::PRETRAINED).await.unwrap()
}

#[tokio::test]
async fn sampler_and_learner_agree_at_any_temperature_and_top_p() {
    for (temperature, top_p, guided) in
        [(0.6, 1.0, true), (1.0, 1.0, false), (1.3, 1.0, true), (1.0, 0.7, true), (0.6, 0.9, false)]
    {
        let mut recipe = recipe(RewardKind::AnswerF1);
        (recipe.rollout.temperature, recipe.rollout.top_p, recipe.rollout.guided) = (temperature, top_p, guided);
        let policy = Policy::new(&fixture_adapter(&tiny(true), "policy."));
        let (_server, actor) = actor(&recipe, None).await;
        let groups = [actor.perform(&task("q"), policy, Policy::PRETRAINED).await.unwrap()];
        assert_eq!(groups[0].trajectories.iter().any(|each| !each.queries.is_empty()), guided);

        let gap = |recipe: &Recipe| {
            let mut trainer = Trainer::new(Arc::new(recipe.clone()), tiny(false)).unwrap();
            trainer.load_weights(&fixture_tensors("grpo.safetensors", "policy.")).unwrap();
            trainer.gradient(1, &groups).unwrap().logprob_gap_max
        };
        assert!(gap(&recipe) < 1e-4);
        recipe.rollout.temperature += 0.1;
        assert!(gap(&recipe) > 1e-2, "the gap should notice a mismatch");
    }
}

#[tokio::test]
async fn each_of_several_end_tokens_stops_the_turn_and_is_trained() {
    let mut recipe = recipe(RewardKind::AnswerF1);
    (recipe.rollout.guided, recipe.rollout.turn_tokens, recipe.rollout.group_size, recipe.rollout.temperature) =
        (false, 100, 16, 3.0);
    let (_server, actor) = actor(&recipe, None).await;
    let mut endings = BTreeSet::new();
    for trajectory in perform(&actor, &task("q")).await.trajectories {
        for (_, turn) in trajectory.transcript.spans().filter(|(author, _)| *author == Author::Policy) {
            let (last, earlier) = turn.split_last().unwrap();
            assert!(!earlier.contains(&0) && !earlier.contains(&2));
            endings.extend((turn.len() < 100).then_some(*last));
        }
    }
    assert_eq!(endings, [0, 2].into());
}

#[tokio::test]
async fn draws_depend_on_the_seed_the_epoch_and_the_example_alone() {
    let tokens =
        |group: Group| group.trajectories.iter().map(|each| each.transcript.tokens().to_vec()).collect::<BTreeSet<_>>();
    let recipe = recipe(RewardKind::AnswerF1);
    let ((_a, alone), (_b, busy), (_c, reseeded)) =
        (actor(&recipe, None).await, actor(&recipe, None).await, actor(&Recipe { seed: 2, ..recipe }, None).await);
    let first = tokens(perform(&alone, &task("q")).await);
    assert_eq!(first.len(), 8);
    let (_, beside_others) =
        tokio::join!(async { perform(&busy, &task("other")).await }, async { perform(&busy, &task("q")).await });
    assert_eq!(tokens(beside_others), first);
    assert!(tokens(perform(&alone, &Task { epoch: 1, ..task("q") }).await).is_disjoint(&first));
    assert!(tokens(perform(&reseeded, &task("q")).await).is_disjoint(&first));
}

/// A judge that gives 2, unless `fails` says otherwise for a response's rank and how often it has been sent.
#[derive(Clone)]
struct FaultyJudge {
    fails: fn(usize, usize) -> bool,
    sent: Arc<Mutex<HashMap<String, (usize, usize)>>>,
    /// The question "slow" signals the first and waits for the second.
    gate: Arc<[Notify; 2]>,
}

impl FaultyJudge {
    async fn serve(fails: fn(usize, usize) -> bool) -> (Server, Self) {
        let judge = Self { fails, sent: Arc::default(), gate: Arc::default() };
        (Server::on_loopback(JudgeServiceServer::new(judge.clone())).await.unwrap(), judge)
    }
}

#[tonic::async_trait]
impl JudgeService for FaultyJudge {
    async fn grade(&self, request: Request<GradeRequest>) -> Result<Response<GradeResponse>, Status> {
        if request.get_ref().question == "slow" {
            self.gate[0].notify_one();
            self.gate[1].notified().await;
        }
        let mut sent = self.sent.lock().unwrap();
        let grades = request.into_inner().responses.into_iter().enumerate().map(|(rank, response)| {
            let (rank, tries) = sent.entry(response).or_insert((rank, 0));
            *tries += 1;
            let failure = (self.fails)(*rank, *tries).then(|| "no verdict".to_owned());
            Grade { verdicts: vec![2.0; failure.is_none().into()], failure, ..Grade::default() }
        });
        Ok(Response::new(GradeResponse { grades: grades.collect() }))
    }
}

#[tokio::test]
async fn a_failed_judgement_is_retried_then_left_out_and_counted() {
    let (server, judge) = FaultyJudge::serve(|rank, tries| rank == 0 || (rank == 1 && tries == 1)).await;
    let recipe = recipe(RewardKind::Rubric);
    let (_retriever, actor) = actor(&recipe, Some(&server)).await;
    let groups = [perform(&actor, &task("q")).await];

    let mut tries: Vec<_> = judge.sent.lock().unwrap().values().copied().collect();
    tries.sort();
    assert_eq!(tries[..3], [(0, 3), (1, 2), (2, 1)]);
    let outcomes = Outcomes::of(&groups);
    assert_eq!((outcomes.count, outcomes.unscored, outcomes.reward_mean), (7, 1, Some(1.0)));
    let scored = groups[0].trajectories.iter().filter(|each| each.score.is_some());
    let trained = Trainer::new(Arc::new(recipe), tiny(true)).unwrap().gradient(1, &groups).unwrap().trained_tokens;
    assert_eq!(trained as usize, scored.map(|each| each.transcript.draws().count()).sum::<usize>());
}

#[tokio::test]
async fn a_group_that_the_judge_cannot_grade_at_all_fails() {
    let (server, _) = FaultyJudge::serve(|_, _| true).await;
    let (_retriever, actor) = actor(&recipe(RewardKind::Rubric), Some(&server)).await;
    let error = actor.perform(&task("q"), Policy::PRETRAINED, Policy::PRETRAINED).await.unwrap_err();
    assert_eq!(error.to_string(), "no answer could be scored: the judge: no verdict");
}

#[tokio::test]
async fn decoding_goes_on_while_another_group_waits_for_the_judge() {
    let (server, judge) = FaultyJudge::serve(|_, _| false).await;
    let (_retriever, actor) = actor(&recipe(RewardKind::Rubric), Some(&server)).await;
    let meanwhile = async {
        judge.gate[0].notified().await;
        let before = actor.engine.computed_tokens();
        perform(&actor, &task("quick")).await;
        judge.gate[1].notify_one();
        actor.engine.computed_tokens() - before
    };
    let (slow, computed) = tokio::join!(async { perform(&actor, &task("slow")).await }, meanwhile);
    assert!(computed > 0 && slow.trajectories.iter().all(|each| each.score.is_some()));
}

#[tokio::test]
async fn the_non_personalized_answer_is_the_references_and_is_not_trained_on() {
    let mut recipe = recipe(RewardKind::AnswerF1);
    recipe.train.baseline = Baseline::Paper;
    let (_server, actor) = actor(&recipe, None).await;
    let [policy, reference] = ["policy.", "reference."].map(|which| Policy::new(&fixture_adapter(&tiny(true), which)));
    let group = async |task: Task, policy: &Policy, reference: &Policy| {
        actor.perform(&task, policy.clone(), reference.clone()).await.unwrap()
    };

    let first = group(task("q"), &policy, &reference).await;
    assert_eq!(first.trajectories.len(), recipe.rollout.group_size);
    assert_eq!(group(task("q"), &reference, &reference).await.non_personalized, first.non_personalized);
    assert_ne!(group(task("q"), &policy, &policy).await.non_personalized, first.non_personalized);
    let cached = Task { non_personalized: first.non_personalized.clone(), ..task("q") };
    assert_eq!(group(cached, &policy, &policy).await.non_personalized, first.non_personalized);
}

#[tokio::test]
async fn demonstrations_do_not_depend_on_gold_answers_rewrites_or_rubrics() {
    let mut recipe = recipe(RewardKind::AnswerF1);
    recipe.rollout.query_tokens = 20;
    let (_server, actor) = actor(&recipe, None).await;
    let mut demonstrations: Vec<Trajectory> = Vec::new();
    for epoch in 0..12 {
        let task = Task { purpose: Purpose::Demonstrate, epoch, ..task("tea") };
        let blind =
            Example { answers: Vec::new(), rubric: Vec::new(), rewrite: Some("other".into()), ..task.example.clone() };
        let group = perform(&actor, &task).await;
        assert_eq!(perform(&actor, &Task { example: blind, ..task }).await.trajectories, group.trajectories);
        demonstrations.extend(group.trajectories);
    }
    let searched: Vec<_> = demonstrations.iter().filter(|each| each.queries == ["tea"]).collect();
    assert!(
        (2..=10).contains(&searched.len()) && searched.iter().all(|each| each.answer.as_deref() == Some("I like tea."))
    );
}
