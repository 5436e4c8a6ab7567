//! A stand-in judge for machines that cannot host a capable language model.
//!
//! It measures how close a response's embedding is to an aspect's. It cannot tell true from false.

use forage_core::recipe::{self, Verdict};
use forage_core::reward::TOP_VERDICT;
use forage_model::encoder::Encoder;

use crate::case::{Case, Grades};
use crate::error::JudgeError;

/// The similarities that earn a verdict of 0 and of 2 are at least this far apart. That matters when the question
/// nearly states an aspect, which raises the floor to the ceiling or above.
const MIN_SIMILARITY_RANGE: f64 = 0.1;

/// Grades by the cosine similarity of a response and an aspect.
pub struct SimilarityJudge {
    encoder: Encoder,
    /// A similarity at or below this earns 0.
    floor: f64,
    /// The similarity that earns the top verdict.
    ceiling: f64,
    verdict: Verdict,
}

impl SimilarityJudge {
    /// `encoder` must normalize its embeddings, so that their dot product is the cosine similarity.
    pub fn new(settings: &recipe::Judge, encoder: Encoder) -> Self {
        Self {
            encoder,
            floor: settings.similarity_floor,
            ceiling: settings.similarity_ceiling,
            verdict: settings.verdict,
        }
    }

    pub(crate) async fn grade(&self, case: Case) -> Result<Grades, JudgeError> {
        // One call embeds the question, the aspects and the responses, in that order.
        let aspect_count = case.rubric.len();
        let mut texts = vec![case.question];
        texts.extend(case.rubric.into_iter().map(|aspect| aspect.aspect));
        texts.extend(case.responses);
        let embeddings = self.encoder.embed(texts).await?;
        let question = &embeddings[0];
        let (aspects, responses) = embeddings[1..].split_at(aspect_count);

        let mut grades = Vec::new();
        for response in responses {
            let verdicts = aspects.iter().map(|aspect| self.verdict(aspect.dot(response), aspect.dot(question)));
            grades.push(Ok(verdicts.collect()));
        }
        Ok(grades)
    }

    /// The verdict on one aspect, from its similarity to the response and to the question.
    fn verdict(&self, response_similarity: f32, question_similarity: f32) -> f64 {
        // A response must be closer to the aspect than the question is, so repeating the question earns nothing.
        let floor = self.floor.max(f64::from(question_similarity));
        let range = (self.ceiling - floor).max(MIN_SIMILARITY_RANGE);
        let coverage = (f64::from(response_similarity) - floor) / range;
        let verdict = TOP_VERDICT * coverage.clamp(0.0, 1.0);
        match self.verdict {
            Verdict::Likeliest => verdict.round(),
            Verdict::Expectation => verdict,
        }
    }
}
