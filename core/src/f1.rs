//! Word-level F1, as the question answering literature defines it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct F1 {
    pub overlap: Overlap,
    pub references: References,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Multiset,
    /// What ChatR1's authors train with. An exact copy with a repeated word scores below 1.
    Set,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum References {
    #[default]
    All,
    First,
}

impl F1 {
    pub fn between(self, prediction: &str, reference: &str) -> f64 {
        let (predicted, expected) = (word_counts(prediction), word_counts(reference));
        let most_per_word = match self.overlap {
            Overlap::Multiset => usize::MAX,
            Overlap::Set => 1,
        };
        let shared: usize =
            predicted.iter().filter_map(|(word, count)| Some(most_per_word.min(*count.min(expected.get(word)?)))).sum();
        let words: usize = predicted.values().chain(expected.values()).sum();
        if shared == 0 { 0.0 } else { 2.0 * shared as f64 / words as f64 }
    }

    pub fn best(self, prediction: &str, references: &[String]) -> f64 {
        let count = match self.references {
            References::All => references.len(),
            References::First => 1,
        };
        references.iter().take(count).map(|reference| self.between(prediction, reference)).fold(0.0, f64::max)
    }
}

fn word_counts(text: &str) -> HashMap<String, usize> {
    let text = text.to_lowercase().replace(|c: char| c.is_ascii_punctuation(), "");
    let mut counts = HashMap::new();
    for word in text.split_whitespace().filter(|word| !matches!(*word, "a" | "an" | "the")) {
        *counts.entry(word.to_owned()).or_default() += 1;
    }
    counts
}
