//! Word-level F1 and exact match, as the question answering literature defines them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::recipe::table;

table!(
    #[derive(Copy)]
    F1 {
        /// `multiset`, or `set`, which ChatR1's authors train with.
        overlap: Overlap = Overlap::Multiset,
        /// `all`, or `first`, which they evaluate with.
        references: References = References::All,
    }
);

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
        if words == 0 {
            // An answer such as "A" or "The The" has no words left, and can still be right.
            return f64::from(!prediction.trim().is_empty() && !reference.trim().is_empty());
        }
        2.0 * shared as f64 / words as f64
    }

    pub fn best(self, prediction: &str, references: &[String]) -> f64 {
        self.counted(references).iter().map(|reference| self.between(prediction, reference)).fold(0.0, f64::max)
    }

    /// Whether the prediction has a reference's words, in their order.
    pub fn exact_match(self, prediction: &str, references: &[String]) -> bool {
        let predicted = words(prediction);
        !prediction.trim().is_empty() && self.counted(references).iter().any(|reference| words(reference) == predicted)
    }

    pub fn counted(self, references: &[String]) -> &[String] {
        match self.references {
            References::All => references,
            References::First => &references[..references.len().min(1)],
        }
    }
}

fn words(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(|c: char| c.is_ascii_punctuation(), "");
    text.split_whitespace().filter(|word| !matches!(*word, "a" | "an" | "the")).map(str::to_owned).collect()
}

fn word_counts(text: &str) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for word in words(text) {
        *counts.entry(word).or_default() += 1;
    }
    counts
}
