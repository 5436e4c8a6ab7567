//! The record of an episode. Token ids are the record; text is only ever derived from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::codec::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Prompt,
    Policy,
    Environment,
}

/// A token that the policy wrote, and how it came to be drawn.
#[derive(Clone, Debug, PartialEq)]
pub struct Draw {
    pub token: Token,
    /// After temperature, and normalised over `allowed`.
    pub logprob: f32,
    /// The tokens that could have been drawn, where a guided choice or top-p restricted them.
    pub allowed: Option<Vec<Token>>,
}

/// Append-only token ids, each with its author.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    tokens: Vec<Token>,
    authors: Vec<Author>,
    draws: Vec<Draw>,
}

impl Transcript {
    pub fn new(prompt: &[Token]) -> Self {
        Self { tokens: prompt.to_vec(), authors: vec![Author::Prompt; prompt.len()], draws: Vec::new() }
    }

    pub fn push_environment(&mut self, tokens: &[Token]) {
        self.tokens.extend(tokens);
        self.authors.resize(self.tokens.len(), Author::Environment);
    }

    pub fn push_policy(&mut self, draw: Draw) {
        self.tokens.push(draw.token);
        self.authors.push(Author::Policy);
        self.draws.push(draw);
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub fn authors(&self) -> &[Author] {
        &self.authors
    }

    /// The trained tokens, each with its position.
    pub fn draws(&self) -> impl Iterator<Item = (usize, &Draw)> {
        let positions = (0..self.authors.len()).filter(|&position| self.authors[position] == Author::Policy);
        positions.zip(&self.draws)
    }

    /// Runs of consecutive tokens by one author.
    pub fn spans(&self) -> impl Iterator<Item = (Author, &[Token])> {
        let mut rest = self.tokens.as_slice();
        self.authors.chunk_by(PartialEq::eq).map(move |run| {
            let (span, after) = rest.split_at(run.len());
            rest = after;
            (run[0], span)
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trajectory {
    pub transcript: Transcript,
    /// The searches that were executed.
    pub queries: Vec<String>,
    /// For each search, the ids of its passages, best first.
    pub retrieved: Vec<Vec<String>>,
    pub answer: Option<String>,
    /// It answered, and the policy itself closed every action, none of them empty.
    pub well_formed: bool,
    /// `None` for a demonstration, or when the judge could not grade it.
    pub score: Option<Score>,
    /// An evaluated answer's value of each metric that applies to it.
    pub metrics: BTreeMap<String, f64>,
    /// Each of the transcript's spans as text, so that results can be read without the model.
    pub texts: Vec<String>,
}

impl Trajectory {
    pub fn reward(&self) -> Option<f64> {
        self.score.as_ref().map(|score| score.reward)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Score {
    pub reward: f64,
    /// Each term before weighting, by metric name.
    pub parts: BTreeMap<String, f64>,
    /// The judge's verdict on each aspect, from 0 to 2.
    pub verdicts: Vec<f64>,
}

/// The trajectories of one task, all sampled from one version of the policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub example_id: String,
    pub domain: Option<String>,
    /// The titles of the aspects that the verdicts are on.
    pub aspects: Vec<String>,
    pub policy_version: u32,
    pub trajectories: Vec<Trajectory>,
    pub non_personalized: Option<NonPersonalized>,
    /// Utterances dropped from the start of the history so that the prompt fits.
    pub history_cut: u32,
    /// Names the trace in which it was played, or is empty.
    pub trace_parent: String,
}

/// The answer given without retrieval. It is scored and never trained on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NonPersonalized {
    pub answer: Option<String>,
    pub reward: f64,
}
