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
