#![cfg(test)]

mod journal;
mod service;
mod state;

use forage_coordinator::Examples;
use forage_core::example::{Example, Passage};
use forage_core::task::Task;
use forage_core::trajectory::{Group, NonPersonalized, Trajectory, Transcript};

/// Every question is the same, so only ids tell the examples apart.
fn examples(train: usize, eval: usize) -> Examples {
    let example = |id: String| Example {
        question: "same".into(),
        profile: vec![Passage { id: "0".into(), text: id.clone() }],
        id,
        ..Example::default()
    };
    let split = |name: &str, count: usize| (0..count).map(|index| example(format!("{name}{index}"))).collect();
    Examples::new(split("train", train), split("eval", eval), 1).unwrap()
}

fn group_for(task: &Task) -> Group {
    Group {
        example_id: task.example.id.clone(),
        policy_version: task.policy.as_ref().map_or(0, |weights| weights.version),
        trajectories: vec![Trajectory { transcript: Transcript::new(&[1]), ..Trajectory::default() }],
        non_personalized: Some(NonPersonalized { answer: None, reward: 0.25 }),
        history_cut: 0,
    }
}
