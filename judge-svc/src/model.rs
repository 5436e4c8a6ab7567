//! A language model as the judge. The verdict is read from the logits of the three score tokens, so nothing is parsed.
//!
//! The prompt runs from the question through the response to the aspect. The engine's prefix cache therefore computes
//! the question once per call, and each response once for all of its aspects.

use std::sync::Arc;

use forage_core::codec::{Codec, Token};
use forage_core::prompts::Prompts;
use forage_core::recipe::Verdict;
use forage_core::stop::StopRules;
use forage_model::ModelError;
use forage_model::engine::Engine;
use forage_model::generator::{Completion, CompletionRequest, Generator, PolicyHandle, Sampling};

use crate::{Case, Grades, JudgeError};

#[derive(Clone)]
pub struct ModelJudge<G = Engine> {
    generator: G,
    codec: Arc<dyn Codec>,
    prompts: Arc<Prompts>,
    /// What comes before a digit, for tokenizers that give a leading space its own token.
    lead_in: Vec<Token>,
    score_tokens: Vec<Token>,
    verdict: Verdict,
    deterministic: bool,
}

impl<G: Generator> ModelJudge<G> {
    pub fn new(
        verdict: Verdict,
        deterministic: bool,
        generator: G,
        codec: Arc<dyn Codec>,
        prompts: Arc<Prompts>,
    ) -> Result<Self, JudgeError> {
        let (mut lead_in, mut score_tokens) = (Vec::new(), Vec::new());
        for digit in ["0", "1", "2"] {
            lead_in = codec.encode_markup(digit)?;
            let token = lead_in.pop().filter(|token| !score_tokens.contains(token));
            score_tokens.push(token.ok_or(JudgeError::NoScoreTokens)?);
        }
        Ok(Self { generator, codec, prompts, lead_in, score_tokens, verdict, deterministic })
    }

    pub(crate) async fn grade(&self, case: Case) -> Result<Grades, JudgeError> {
        let (responses, aspects, judge) = (case.responses.len(), case.rubric.len(), self.clone());
        let requests = tokio::task::spawn_blocking(move || judge.requests(&case)).await??;
        let policy = if self.deterministic { G::Policy::pretrained().isolated() } else { G::Policy::pretrained() };
        let mut generations = self.generator.complete_all(&policy, requests, &self.codec).await.into_iter();
        if let Some(Err(error)) = generations.as_slice().iter().find(|each| matches!(each, Err(ModelError::Failed(_))))
        {
            return Err(error.clone().into());
        }
        let grade = |_| {
            let own: Vec<_> = generations.by_ref().take(aspects).collect();
            own.into_iter().map(|generation| Ok(self.read_verdict(&generation?))).collect()
        };
        Ok((0..responses).map(grade).collect())
    }

    fn requests(&self, case: &Case) -> Result<Vec<CompletionRequest>, JudgeError> {
        let mut requests = Vec::new();
        for response in &case.responses {
            for aspect in &case.rubric {
                let prompt = self.prompts.judge(&case.question, case.narrative.as_deref(), response, aspect)?;
                requests.push(CompletionRequest {
                    tokens: [self.codec.encode_prompt(&prompt)?, self.lead_in.clone()].concat(),
                    sampling: Sampling { allowed: Some(self.score_tokens.clone()), ..Sampling::greedy() },
                    max_tokens: 1,
                    stop: StopRules::default(),
                });
            }
        }
        Ok(requests)
    }

    fn read_verdict(&self, generation: &Completion) -> f64 {
        let chances = generation.choices.iter().map(|&chance| f64::from(chance)).zip([0.0, 1.0, 2.0]);
        match self.verdict {
            Verdict::Likeliest => {
                chances.max_by(|left, right| left.0.total_cmp(&right.0)).map_or(0.0, |(_, score)| score)
            }
            Verdict::Expectation => chances.map(|(chance, score)| chance * score).sum(),
        }
    }
}
