#![cfg(test)]

use forage_core::advantage::{Baseline, advantages, gae};
use forage_core::bootstrap::interval;
use forage_core::example::{Aspect, Example};
use forage_core::f1::{F1, Overlap, References};
use forage_core::metrics::{Outcomes, Signal};
use forage_core::prompts::Prompts;
use forage_core::recipe::{Ppo, Recipe, Train};
use forage_core::reward::{Opinions, Reward, RewardKind, score};
use forage_core::tags::{Action, Tags};
use forage_core::trajectory::{Group, NonPersonalized, Score, Trajectory};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Each trajectory is `(reward, searched)`.
fn group(trajectories: &[(Option<f64>, bool)], non_personalized: Option<f64>) -> Group {
    let trajectory = |&(reward, searched): &(Option<f64>, bool)| Trajectory {
        score: reward.map(|reward| Score { reward, ..Score::default() }),
        queries: vec!["query".into(); searched.into()],
        ..Trajectory::default()
    };
    Group {
        trajectories: trajectories.iter().map(trajectory).collect(),
        non_personalized: non_personalized.map(|reward| NonPersonalized { answer: None, reward }),
        ..Group::default()
    }
}

fn rounded(group: &Group, baseline: Baseline) -> Vec<Option<f64>> {
    let all = advantages(group, &Train { baseline, ..Train::default() });
    all.into_iter().map(|each| each.map(|value| (value * 1000.0).round() / 1000.0)).collect()
}

#[test]
fn the_three_baselines_match_worked_cases() {
    // μ = 0.5 and σ = 0.3. Under contrast the rewards become 0.1, 0.5 and 1.3, so μ = 0.6333 and σ = 0.6110.
    let group = group(&[(Some(0.2), true), (Some(0.5), false), (Some(0.8), true)], Some(0.3));
    assert_eq!(rounded(&group, Baseline::None), [-1.0, 0.0, 1.0].map(Some));
    assert_eq!(rounded(&group, Baseline::Paper), [-2.0, -1.0, 0.0].map(Some));
    assert_eq!(rounded(&group, Baseline::Contrast), [-0.873, -0.218, 1.091].map(Some));
}

#[test]
fn a_group_without_its_non_personalized_reward_falls_back_and_is_counted() {
    let group = group(&[(Some(0.2), true), (Some(0.5), false), (Some(0.8), true)], None);
    for baseline in [Baseline::Paper, Baseline::Contrast] {
        assert_eq!(rounded(&group, baseline), rounded(&group, Baseline::None));
        let train = Train { baseline, ..Train::default() };
        assert_eq!(Signal::of(std::slice::from_ref(&group), &[], &train).baseline_fallbacks, 1);
    }
}

#[test]
fn ties_and_rounding_residue_give_no_advantage() {
    let mut rewards = [(Some(0.35), true); 8];
    rewards[3].0 = Some(0.1 + 0.2 + 0.05);
    assert_ne!(rewards[3], rewards[0]);
    for baseline in [Baseline::None, Baseline::Paper, Baseline::Contrast] {
        assert_eq!(rounded(&group(&rewards, Some(0.2)), baseline), [Some(0.0); 8]);
        assert_eq!(rounded(&group(&rewards[..1], Some(0.2)), baseline), [Some(0.0)]);
    }
}

#[test]
fn an_outlier_stays_bounded() {
    for (outlier, expected) in [(0.3501, 0.002), (1.0, 2.475), (1e6, 2.475)] {
        let mut rewards = [(Some(0.35), true); 8];
        rewards[0].0 = Some(outlier);
        assert_eq!(rounded(&group(&rewards, None), Baseline::None)[0], Some(expected));
    }
}

#[test]
fn an_unscored_trajectory_is_left_out_of_every_mean() {
    let group = group(&[(Some(0.2), true), (None, true), (Some(0.5), true), (Some(0.8), true)], None);
    assert_eq!(rounded(&group, Baseline::None), [Some(-1.0), None, Some(0.0), Some(1.0)]);
    let outcomes = Outcomes::of(&[group]);
    assert_eq!((outcomes.count, outcomes.unscored, outcomes.reward_mean), (3, 1, Some(0.5)));
}

#[test]
fn f1_matches_worked_cases() {
    let f1 = F1::default();
    assert_eq!(f1.between("The Eiffel Tower!", "eiffel   tower"), 1.0);
    assert_eq!(f1.between("a red red fox", "the red fox ran far"), 4.0 / 7.0);
    assert_eq!(f1.between("don't", "dont"), 1.0);
    assert_eq!(f1.between("the", ""), 0.0);
    assert_eq!(F1 { overlap: Overlap::Set, ..f1 }.between("red red fox", "red red fox"), 2.0 / 3.0);

    let references = ["blue".to_owned(), "red".to_owned()];
    assert_eq!(f1.best("red", &references), 1.0);
    assert_eq!(F1 { references: References::First, ..f1 }.best("red", &references), 0.0);
}

#[test]
fn a_reward_is_the_weighted_sum_of_its_terms() {
    let terms = [(RewardKind::AnswerF1, 1.0), (RewardKind::IntentF1, 0.25), (RewardKind::Rubric, 2.0)];
    let recipe = Recipe { rewards: terms.map(|(kind, weight)| Reward::new(kind, weight)).into(), ..Recipe::default() };
    let example = Example { answers: vec!["red fox".into()], rewrite: Some("fox colour".into()), ..Example::default() };
    let queries = vec!["nothing".into(), "fox colour".into()];
    let answered = Trajectory { answer: Some("red hen".into()), queries, ..Trajectory::default() };
    assert_eq!(score(&recipe, &example, &answered, verdicts(&[2.0, 1.0])).reward, 0.5 + 0.25 + 2.0 * 0.75);

    let without_rewrite = score(&recipe, &Example { rewrite: None, ..example.clone() }, &answered, verdicts(&[0.0]));
    assert_eq!((without_rewrite.reward, without_rewrite.parts.get("intent_f1")), (0.5, None));
    assert_eq!(score(&recipe, &example, &Trajectory { answer: None, ..answered }, verdicts(&[])).reward, 0.0);
}

fn verdicts(verdicts: &[f64]) -> Opinions {
    Opinions { verdicts: verdicts.into(), ..Opinions::default() }
}

#[test]
fn each_term_is_logged_apart() {
    let hit = |k| Reward { k: Some(k), ..Reward::new(RewardKind::Hit, 1.0) };
    let rewards = vec![Reward::new(RewardKind::ExactMatch, 1.0), Reward::new(RewardKind::Format, 1.0), hit(1), hit(2)];
    let example =
        Example { answers: vec!["The red fox".into()], gold_passages: vec!["g".into()], ..Example::default() };
    let retrieved = vec![vec!["a".into()], vec!["a".into(), "g".into()]];
    let trajectory = Trajectory { answer: Some("Red fox.".into()), retrieved, ..Trajectory::default() };
    let parts = score(&Recipe { rewards, ..Recipe::default() }, &example, &trajectory, verdicts(&[])).parts;
    assert_eq!(
        serde_json::json!(parts).to_string(),
        r#"{"exact_match":1.0,"format":0.0,"hit_at_1":0.0,"hit_at_2":1.0}"#
    );
    assert!(!F1::default().exact_match("fox red", &example.answers));
}

#[test]
fn gae_matches_worked_cases() {
    let (rewards, values) = ([0.0, 0.0, 1.0], [0.25, 0.5, 0.5]);
    assert_eq!(gae(&rewards, &values, &Ppo::default()), [0.75, 0.5, 0.5]);
    // The temporal differences are 0, −0.25 and 0.5, and each later one counts a quarter.
    assert_eq!(gae(&rewards, &values, &Ppo { gamma: 0.5, lambda: 0.5, ..Ppo::default() }), [-0.03125, -0.125, 0.5]);
}

#[test]
fn learning_rates_warm_up_over_their_share_of_the_steps() {
    let mut recipe = Recipe::default();
    (recipe.warm_start.steps, recipe.train.steps, recipe.train.warmup_ratio, recipe.ppo.critic_warmup_ratio) =
        (3, 8, 0.5, 0.25);
    (recipe.train.learning_rate, recipe.ppo.critic_learning_rate) = (1.0, 1.0);
    assert_eq!([4, 5, 7, 11].map(|version| recipe.learning_rate(version)), [0.25, 0.5, 1.0, 1.0]);
    assert_eq!([4, 5, 11].map(|version| recipe.critic_learning_rate(version)), [0.5, 1.0, 1.0]);
}

#[test]
fn a_bootstrap_interval_is_near_the_normal_one() {
    // 400 fair coins have a standard error of 0.025.
    let [low, high] = interval(&[[0.0, 1.0].repeat(200)]).unwrap();
    assert!((low - 0.451).abs() < 0.005 && (high - 0.549).abs() < 0.005, "{low} {high}");
}

fn fragments() -> impl Strategy<Value = String> {
    let tags = prop::sample::select(&["<search>", "</search>", "<answer>", "</answer>", "<think>", "</", ">", " "][..]);
    let fragment = prop_oneof![3 => tags.prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(fragment, 0..12).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_action_is_text_of_the_turn_and_nothing_after_it_matters(turn in fragments(), more in fragments()) {
        let action = Tags::default().parse(&turn);
        if let Some(Action::Search(text) | Action::Answer(text)) = &action {
            prop_assert!(turn.contains(text) && !text.trim().is_empty() && !text.contains("</search>") && !text.contains("</answer>"));
            prop_assert_eq!(&Tags::default().parse(&(turn + &more)), &action);
        }
    }

    #[test]
    fn a_well_formed_action_is_always_found(thought in fragments(), content in fragments()) {
        let (thought, content) = (thought.replace("</", ""), content.replace('<', "") + "x");
        prop_assume!(!thought.contains("</"));
        let action = Tags::default().parse(&format!("<think>{thought}</think><search>{content}</search>"));
        prop_assert_eq!(action, Some(Action::Search(content.trim().into())));
    }
}

#[test]
fn the_first_closed_action_counts_unless_it_is_empty_or_unopened() {
    let tags = Tags::default();
    assert_eq!(tags.parse("<think>hm</think><search> tea </search>"), Some(Action::Search("tea".into())));
    assert_eq!(tags.parse("<search>use <answer>é</answer></search>"), Some(Action::Answer("é".into())));
    for invalid in ["", "<answer>x", "x</answer>", "<search> \n</search>", "</answer><answer>x</answer>"] {
        assert_eq!(tags.parse(invalid), None, "{invalid}");
    }
    let renamed = Tags { answer: "reply".into(), ..tags };
    assert_eq!(renamed.parse("<answer>a</answer><reply>b</reply>"), Some(Action::Answer("b".into())));
}

#[test]
fn text_in_a_prompt_is_not_template_code() {
    let prompts = Prompts::new(&Recipe::default(), |_| unreachable!()).unwrap();
    let text = "{{ 6 * 7 }} {% if %} <b>&";
    assert!(prompts.question(text, &[], 1).unwrap().ends_with(text));
    assert!(prompts.judge("?", None, text, &Aspect::default()).unwrap().contains(text));
}

#[test]
fn a_replaced_template_is_used_and_checked() {
    let mut recipe = Recipe::default();
    recipe.prompts.search = Some("mine.jinja".into());
    let replaced = |source: &'static str| Prompts::new(&recipe, |_| Ok(source.into()));
    assert_eq!(replaced("Q: {{ question }}").unwrap().question("why", &[], 2).unwrap(), "Q: why");
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert!(replaced(endless).unwrap_err().to_string().contains("out of fuel"));
    // The rubric is not among the values that the policy's prompt can use.
    assert!(replaced("{{ rubric }}").unwrap_err().to_string().starts_with("prompts.search: undefined value"));
}
