#![cfg(test)]

mod journal;
mod service;
mod state;

use std::sync::Arc;

use forage_coordinator::Examples;
use forage_core::example::{Example, Passage};
use forage_core::task::Task;
use forage_core::trajectory::{Group, NonPersonalized, Trajectory, Transcript};

/// Every question is the same, so only ids tell the examples apart.
fn examples(train: usize, eval: usize) -> Arc<Examples> {
    let example = |id: String| Example {
        question: "same".into(),
        profile: vec![Passage { id: "0".into(), text: id.clone() }],
        id,
        ..Example::default()
    };
    let split = |name: &str, count: usize| {
        let mut shelf = forage_data::Shelf::new().unwrap();
        (0..count).for_each(|index| shelf.push(&example(format!("{name}{index}"))).unwrap());
        shelf
    };
    Arc::new(Examples::new(split("train", train), split("eval", eval), 1))
}

fn group_for(task: &Task) -> Group {
    Group {
        example_id: task.example.id.clone(),
        policy_version: task.policy.as_ref().map_or(0, |weights| weights.version),
        trajectories: vec![Trajectory { transcript: Transcript::new(&[1]), ..Trajectory::default() }],
        non_personalized: Some(NonPersonalized { answer: None, reward: 0.25 }),
        ..Group::default()
    }
}
