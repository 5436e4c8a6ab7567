//! Generates a small synthetic data set for personalized question answering, in LaMP-QA's layout.
//!
//! Every row has a new made-up user. Its question needs one fact from their profile, two facts, or none.

mod topics;

use forage_core::seed::Seed;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Value, json};

use self::topics::{GENERAL_QUESTIONS, TOPICS, TWO_TOPIC_QUESTIONS};

const FACTS_PER_USER: usize = 6;

/// Generates the rows of one split. Each user is drawn from `seed` and the row's id, which includes the split's name.
pub fn generate(split: &str, rows: usize, seed: u64) -> Vec<Value> {
    (0..rows).map(|index| generate_row(split, index, Seed::new(seed))).collect()
}

struct Question {
    text: &'static str,
    /// The topics on which the answer needs a fact from the profile, as indexes into `TOPICS`.
    topics: Vec<usize>,
    /// The answer, if it is the same for every user.
    general_answer: Option<&'static str>,
}

/// Something that is true of one user.
struct Fact {
    /// For example, "Lisbon".
    value: &'static str,
    /// For example, "Home city is Lisbon."
    note: String,
}

fn generate_row(split: &str, index: usize, seed: Seed) -> Value {
    let id = format!("synthetic-{split}-{index}");
    let mut rng = seed.with(&id).rng();
    let question = draw_question(index, &mut rng);
    let mut facts = draw_facts(&question.topics, &mut rng);
    let rubric = rubric(&facts[..question.topics.len()], question.general_answer);

    // The needed facts were drawn first, and their position in the profile must not give them away.
    facts.shuffle(&mut rng);
    let mut profile = Vec::new();
    for (position, fact) in facts.iter().enumerate() {
        profile.push(json!({"id": (position + 1).to_string(), "text": fact.note}));
    }

    let category = match question.topics.len() {
        0 => "synthetic, no fact",
        1 => "synthetic, one fact",
        _ => "synthetic, two facts",
    };
    json!({"id": id, "category": category, "question": question.text, "profile": profile, "rubric_aspects": rubric})
}

/// Of every five rows, one needs no fact, one needs two facts, and three need one fact.
fn draw_question(row_index: usize, rng: &mut impl Rng) -> Question {
    match row_index % 5 {
        0 => {
            let (text, answer) = GENERAL_QUESTIONS[rng.random_range(0..GENERAL_QUESTIONS.len())];
            Question { text, topics: Vec::new(), general_answer: Some(answer) }
        }
        1 => {
            let (topics, text) = TWO_TOPIC_QUESTIONS[rng.random_range(0..TWO_TOPIC_QUESTIONS.len())];
            Question { text, topics: topics.to_vec(), general_answer: None }
        }
        _ => {
            let topic = rng.random_range(0..TOPICS.len());
            let questions = TOPICS[topic].questions;
            let text = questions[rng.random_range(0..questions.len())];
            Question { text, topics: vec![topic], general_answer: None }
        }
    }
}

/// Draws a user's facts: first one on each needed topic, and then distractors on other topics.
fn draw_facts(needed_topics: &[usize], rng: &mut impl Rng) -> Vec<Fact> {
    let mut other_topics: Vec<usize> = (0..TOPICS.len()).filter(|topic| !needed_topics.contains(topic)).collect();
    other_topics.shuffle(rng);

    let mut facts = Vec::new();
    for &index in needed_topics.iter().chain(&other_topics).take(FACTS_PER_USER) {
        let topic = &TOPICS[index];
        if let Some(&value) = topic.values.choose(rng) {
            facts.push(Fact { value, note: topic.note.replace("{}", value) });
        }
    }
    facts
}

/// The aspects that a good answer mentions.
fn rubric(needed_facts: &[Fact], general_answer: Option<&str>) -> Vec<Value> {
    let mut aspects = Vec::new();
    for fact in needed_facts {
        aspects.push(json!({"aspect": fact.value, "reason": "It is true of the asker.", "evidence": fact.note}));
    }
    if let Some(answer) = general_answer {
        aspects.push(json!({"aspect": answer, "reason": "It is the right answer.", "evidence": ""}));
    }
    aspects
}
