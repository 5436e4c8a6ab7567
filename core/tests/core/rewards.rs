//! Tests of F1 and of the reward's terms.

use forage_core::example::Example;
use forage_core::f1::{F1, Overlap, References};
use forage_core::recipe::Recipe;
use forage_core::reward::{Opinions, Reward, RewardKind, score};
use forage_core::trajectory::Trajectory;

fn verdicts(verdicts: &[f64]) -> Opinions {
    Opinions { verdicts: verdicts.into(), ..Opinions::default() }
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
    let rewards = vec![
        Reward::new(RewardKind::AnswerF1, 1.0),
        Reward::new(RewardKind::IntentF1, 0.25),
        Reward::new(RewardKind::Rubric, 2.0),
    ];
    let recipe = Recipe { rewards, ..Recipe::default() };
    let example = Example { answers: vec!["red fox".into()], rewrite: Some("fox colour".into()), ..Example::default() };
    let queries = vec!["nothing".into(), "fox colour".into()];
    let answered = Trajectory { answer: Some("red hen".into()), queries, ..Trajectory::default() };
    assert_eq!(score(&recipe, &example, &answered, verdicts(&[2.0, 1.0])).reward, 0.5 + 0.25 + 2.0 * 0.75);

    let example_without_rewrite = Example { rewrite: None, ..example.clone() };
    let score_without_rewrite = score(&recipe, &example_without_rewrite, &answered, verdicts(&[0.0]));
    assert_eq!(score_without_rewrite.reward, 0.5);
    assert_eq!(score_without_rewrite.parts.get("intent_f1"), None);

    let unanswered = Trajectory { answer: None, ..answered };
    assert_eq!(score(&recipe, &example, &unanswered, verdicts(&[])).reward, 0.0);
}

#[test]
fn each_term_is_logged_apart() {
    let hit_at = |k| Reward { k: Some(k), ..Reward::new(RewardKind::Hit, 1.0) };
    let rewards =
        vec![Reward::new(RewardKind::ExactMatch, 1.0), Reward::new(RewardKind::Format, 1.0), hit_at(1), hit_at(2)];
    let recipe = Recipe { rewards, ..Recipe::default() };
    let example =
        Example { answers: vec!["The red fox".into()], gold_passages: vec!["g".into()], ..Example::default() };
    // The second search finds the gold passage, at rank 2.
    let retrieved = vec![vec!["a".into()], vec!["a".into(), "g".into()]];
    let trajectory = Trajectory { answer: Some("Red fox.".into()), retrieved, ..Trajectory::default() };

    let parts = score(&recipe, &example, &trajectory, verdicts(&[])).parts;
    assert_eq!(
        serde_json::json!(parts).to_string(),
        r#"{"exact_match":1.0,"format":0.0,"hit_at_1":0.0,"hit_at_2":1.0}"#
    );
    assert!(!F1::default().exact_match("fox red", &example.answers));
}
