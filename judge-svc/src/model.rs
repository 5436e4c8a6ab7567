//! A language model as the judge. The verdict is read from the logits of the three score tokens, so nothing is parsed.
//!
//! A prompt has the question first, then the response, and the aspect last. The engine's prefix cache therefore
//! computes the question once for a call, and each response once for all of its aspects.

use std::sync::Arc;

use forage_core::codec::{Codec, Token};
use forage_core::prompts::Prompts;
use forage_core::recipe::Verdict;
use forage_core::stop::StopRules;
use forage_model::ModelError;
use forage_model::engine::Engine;
use forage_model::generator::{Completion, CompletionRequest, Generator, PolicyHandle, Sampling};

use crate::case::{Case, Grades, Verdicts};
use crate::error::JudgeError;

/// The scores that the model chooses among.
const SCORES: [u8; 3] = [0, 1, 2];

/// Grades with a language model on a [`Generator`]. It generates one token for each response and aspect.
#[derive(Clone)]
pub struct ModelJudge<G = Engine> {
    generator: G,
    codec: Arc<dyn Codec>,
    prompts: Arc<Prompts>,
    /// The tokens that come before a digit. Some tokenizers start a text with a token for a space.
    score_prefix: Vec<Token>,
    /// The token of each of [`SCORES`].
    score_tokens: Vec<Token>,
    verdict: Verdict,
    deterministic: bool,
}

impl<G: Generator> ModelJudge<G> {
    /// Fails if the tokenizer does not have a different token for each of 0, 1 and 2.
    pub fn new(
        verdict: Verdict,
        deterministic: bool,
        generator: G,
        codec: Arc<dyn Codec>,
        prompts: Arc<Prompts>,
    ) -> Result<Self, JudgeError> {
        let mut score_prefix = Vec::new();
        let mut score_tokens = Vec::new();
        for score in SCORES {
            let tokens = codec.encode_markup(&score.to_string())?;
            let Some((digit, prefix)) = tokens.split_last() else {
                return Err(JudgeError::NoScoreTokens);
            };
            if score_tokens.contains(digit) {
                return Err(JudgeError::NoScoreTokens);
            }
            score_tokens.push(*digit);
            score_prefix = prefix.to_vec();
        }
        Ok(Self { generator, codec, prompts, score_prefix, score_tokens, verdict, deterministic })
    }

    pub(crate) async fn grade(&self, case: Case) -> Result<Grades, JudgeError> {
        let response_count = case.responses.len();
        let aspect_count = case.rubric.len();
        // Tokenizing all the prompts takes long enough to hold up the runtime's other tasks.
        let judge = self.clone();
        let requests = tokio::task::spawn_blocking(move || judge.requests(&case)).await??;

        let policy = if self.deterministic { G::Policy::pretrained().isolated() } else { G::Policy::pretrained() };
        let completions = self.generator.complete_all(&policy, requests, &self.codec).await;

        // A failure of the engine fails the whole call. Any other error, such as too long a prompt, fails one response.
        for completion in &completions {
            if let Err(error @ ModelError::Failed(_)) = completion {
                return Err(error.clone().into());
            }
        }

        let mut completions = completions.into_iter();
        let mut grades = Vec::new();
        for _ in 0..response_count {
            let of_response = completions.by_ref().take(aspect_count).collect();
            grades.push(self.read_verdicts(of_response));
        }
        Ok(grades)
    }

    /// One request for each response and aspect. The requests of one response are next to each other.
    fn requests(&self, case: &Case) -> Result<Vec<CompletionRequest>, JudgeError> {
        let mut requests = Vec::new();
        for response in &case.responses {
            for aspect in &case.rubric {
                let prompt = self.prompts.judge(&case.question, case.narrative.as_deref(), response, aspect)?;
                let mut tokens = self.codec.encode_prompt(&prompt)?;
                tokens.extend(&self.score_prefix);
                requests.push(CompletionRequest {
                    tokens,
                    sampling: Sampling { allowed: Some(self.score_tokens.clone()), ..Sampling::greedy() },
                    max_tokens: 1,
                    stop: StopRules::default(),
                });
            }
        }
        Ok(requests)
    }

    /// Reads one response's verdicts. Fails if the request for any of its aspects failed.
    fn read_verdicts(&self, completions: Vec<Result<Completion, ModelError>>) -> Result<Verdicts, JudgeError> {
        let mut verdicts = Vec::new();
        for completion in completions {
            let probabilities = completion?.choices;
            verdicts.push(match self.verdict {
                Verdict::Likeliest => likeliest_score(&probabilities),
                Verdict::Expectation => expected_score(&probabilities),
            });
        }
        Ok(verdicts)
    }
}

/// The most probable of [`SCORES`]. The higher score wins a tie.
fn likeliest_score(probabilities: &[f32]) -> f64 {
    let choices = SCORES.into_iter().zip(probabilities);
    match choices.max_by(|(_, left), (_, right)| left.total_cmp(right)) {
        Some((score, _)) => f64::from(score),
        None => 0.0,
    }
}

/// The mean of [`SCORES`], weighted by their probabilities.
fn expected_score(probabilities: &[f32]) -> f64 {
    let choices = SCORES.into_iter().zip(probabilities);
    choices.map(|(score, &probability)| f64::from(probability) * f64::from(score)).sum()
}
