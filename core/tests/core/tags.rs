//! Tests of the parser that reads the policy's action from its turn.

use forage_core::tags::{Action, Tags};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TAG_FRAGMENTS: &[&str] = &["<search>", "</search>", "<answer>", "</answer>", "<think>", "</", ">", " "];

/// Random text that is mostly tags and pieces of tags.
fn tag_soup() -> impl Strategy<Value = String> {
    let tag = prop::sample::select(TAG_FRAGMENTS).prop_map(String::from);
    let character = any::<char>().prop_map(String::from);
    let fragment = prop_oneof![3 => tag, 1 => character];
    prop::collection::vec(fragment, 0..12).prop_map(|fragments| fragments.concat())
}

/// The seed is fixed, so that every run tries the same cases.
fn repeatable_cases() -> ProptestConfig {
    ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(repeatable_cases())]

    #[test]
    fn an_action_is_text_of_the_turn_and_nothing_after_it_matters(turn in tag_soup(), more in tag_soup()) {
        let action = Tags::default().parse(&turn);
        if let Some(Action::Search(text) | Action::Answer(text)) = &action {
            prop_assert!(turn.contains(text));
            prop_assert!(!text.trim().is_empty());
            prop_assert!(!text.contains("</search>"));
            prop_assert!(!text.contains("</answer>"));
            let longer_turn = turn + &more;
            prop_assert_eq!(&Tags::default().parse(&longer_turn), &action);
        }
    }

    #[test]
    fn a_well_formed_action_is_always_found(thought in tag_soup(), content in tag_soup()) {
        let thought = thought.replace("</", "");
        // Removing one "</" can join the text around it into another.
        prop_assume!(!thought.contains("</"));
        // The "x" keeps the query from being blank.
        let content = content.replace('<', "") + "x";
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
