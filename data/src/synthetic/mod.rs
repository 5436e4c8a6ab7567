//! A small synthetic data set for personalized question answering, in LaMP-QA's layout.
//!
//! Every row has a new made-up user. Its question needs one fact from their profile, two, or none.

mod topics;

use forage_core::seed::Seed;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Value, json};

use self::topics::{GENERAL, PAIRS, TOPICS};

const FACTS_PER_USER: usize = 6;

/// Rows whose users are named after `split`, so no two splits share a user.
pub fn generate(split: &str, rows: usize, seed: u64) -> Vec<Value> {
    (0..rows).map(|index| row(format!("synthetic-{split}-{index}"), index, Seed::new(seed))).collect()
}

fn row(id: String, index: usize, seed: Seed) -> Value {
    let mut rng = seed.with(&id).rng();
    let (question, needed, general_answer) = match index % 5 {
        0 => {
            let (question, answer) = GENERAL[rng.random_range(0..GENERAL.len())];
            (question, Vec::new(), Some(answer))
        }
        1 => {
            let (topics, question) = PAIRS[rng.random_range(0..PAIRS.len())];
            (question, topics.to_vec(), None)
        }
        _ => {
            let topic = rng.random_range(0..TOPICS.len());
            (TOPICS[topic].questions[rng.random_range(0..TOPICS[topic].questions.len())], vec![topic], None)
        }
    };

    let mut others: Vec<usize> = (0..TOPICS.len()).filter(|topic| !needed.contains(topic)).collect();
    others.shuffle(&mut rng);
    let fact = |&topic: &usize| {
        let value = *TOPICS[topic].values.choose(&mut rng)?;
        Some((value, TOPICS[topic].note.replace("{}", value)))
    };
    let mut facts: Vec<(&str, String)> = needed.iter().chain(&others).take(FACTS_PER_USER).filter_map(fact).collect();

    let personal = facts[..needed.len()]
        .iter()
        .map(|(value, note)| json!({"aspect": value, "reason": "It is true of the asker.", "evidence": note}));
    let general =
        general_answer.map(|answer| json!({"aspect": answer, "reason": "It is the right answer.", "evidence": ""}));
    let rubric: Vec<Value> = personal.chain(general).collect();
    facts.shuffle(&mut rng);
    let profile: Vec<Value> =
        facts.iter().zip(1..).map(|((_, note), number)| json!({"id": number.to_string(), "text": note})).collect();
    let category = ["synthetic, no fact", "synthetic, one fact", "synthetic, two facts"][needed.len()];
    json!({"id": id, "category": category, "question": question, "profile": profile, "rubric_aspects": rubric})
}
