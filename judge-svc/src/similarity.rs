//! A stand-in judge for machines that cannot host a capable language model.
//!
//! It measures how close a response's embedding is to an aspect's. It cannot tell true from false.

use forage_core::recipe::{Judge, Verdict};
use forage_core::reward::TOP_VERDICT;
use forage_model::encoder::Encoder;

use crate::{Case, Grades, JudgeError};

/// The least room between a verdict of 0 and of 2, for an aspect that the question itself nearly states.
const NARROWEST_SCALE: f64 = 0.1;

pub struct SimilarityJudge {
    encoder: Encoder,
    floor: f64,
    ceiling: f64,
    verdict: Verdict,
}

impl SimilarityJudge {
    pub fn new(judge: &Judge, encoder: Encoder) -> Self {
        Self { encoder, floor: judge.similarity_floor, ceiling: judge.similarity_ceiling, verdict: judge.verdict }
    }

    pub(crate) async fn grade(&self, case: Case) -> Result<Grades, JudgeError> {
        let aspect_count = case.rubric.len();
        let aspects = case.rubric.into_iter().map(|aspect| aspect.aspect);
        let embeddings =
            self.encoder.embed([case.question].into_iter().chain(aspects).chain(case.responses).collect()).await?;
        let (question, (aspects, responses)) = (&embeddings[0], embeddings[1..].split_at(aspect_count));
        let grades = responses.iter().map(|response| {
            Ok(aspects.iter().map(|aspect| self.verdict(aspect.dot(response), aspect.dot(question))).collect())
        });
        Ok(grades.collect())
    }

    /// Only closeness beyond the question's own counts, so repeating the question earns nothing.
    fn verdict(&self, response_similarity: f32, question_similarity: f32) -> f64 {
        let floor = self.floor.max(question_similarity.into());
        let covered = (f64::from(response_similarity) - floor) / (self.ceiling - floor).max(NARROWEST_SCALE);
        let verdict = TOP_VERDICT * covered.clamp(0.0, 1.0);
        match self.verdict {
            Verdict::Likeliest => verdict.round(),
            Verdict::Expectation => verdict,
        }
    }
}
