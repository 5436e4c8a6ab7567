//! One question, in the form shared by every data set.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub id: String,
    pub question: String,
    pub history: Vec<Utterance>,
    pub answers: Vec<String>,
    pub rewrite: Option<String>,
    pub gold_passages: Vec<String>,
    pub profile: Vec<Passage>,
    /// The narrative and the rubric go to the judge, never to the policy.
    pub narrative: Option<String>,
    pub rubric: Vec<Aspect>,
    /// What results are broken down by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// The model that wrote the rewrite, if no person did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewrite_model: Option<String>,
}

const SPANS: &str = "::spans=";

/// The id of some spans of a document.
pub fn spans_id(document: &str, spans: &[String]) -> String {
    format!("{document}{SPANS}{}", spans.join(","))
}

/// Whether a retrieved passage is the gold one, or holds the gold span. TopiOCQA's ids may start with `wiki:`.
pub fn is_gold(retrieved: &str, gold: &str) -> bool {
    match (retrieved.rsplit_once(SPANS), gold.rsplit_once(SPANS)) {
        _ if retrieved.trim_start_matches("wiki:") == gold.trim_start_matches("wiki:") => true,
        (Some((document, spans)), Some((cited, span))) => {
            document == cited && spans.split(',').any(|each| each == span)
        }
        _ => false,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Utterance {
    pub role: Role,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
}

/// A searchable text: an entry of a profile or of a corpus.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    pub id: String,
    pub text: String,
}

/// One thing that a good answer covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Aspect {
    pub aspect: String,
    pub reason: String,
    pub evidence: String,
}
