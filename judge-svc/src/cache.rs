//! Remembers verdicts. Each judge and prompt has a cache of its own, whose keys are hashes and hold no text.

use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};

use forage_core::task::sha256;
use forage_proto::v1::judge_service_server::JudgeService;
use forage_proto::v1::{Grade, GradeRequest, GradeResponse};
use lru::LruCache;
use prost::Message;
use tonic::{Request, Response, Status};

use crate::Judge;

/// About 40 MB.
const RESPONSES_KEPT: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();

pub struct CachingJudge {
    judge: Judge,
    verdicts: Option<Mutex<LruCache<String, Vec<f64>>>>,
}

impl CachingJudge {
    /// A repeatable run gets no cache, because a hit changes which responses are computed together, and so their bits.
    pub fn new(judge: Judge, deterministic: bool) -> Self {
        Self { judge, verdicts: (!deterministic).then(|| Mutex::new(LruCache::new(RESPONSES_KEPT))) }
    }

    fn verdicts(&self) -> Option<MutexGuard<'_, LruCache<String, Vec<f64>>>> {
        Some(self.verdicts.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[tonic::async_trait]
impl JudgeService for CachingJudge {
    async fn grade(&self, request: Request<GradeRequest>) -> Result<Response<GradeResponse>, Status> {
        let GradeRequest { question, narrative, rubric, responses, .. } = request.into_inner();
        let case = GradeRequest { question, narrative, rubric, ..Default::default() };
        let case_key = sha256(&case.encode_to_vec());
        let keys: Vec<String> =
            responses.iter().map(|response| sha256(format!("{case_key}{response}").as_bytes())).collect();
        let known: Vec<Option<Vec<f64>>> = keys.iter().map(|key| self.verdicts()?.get(key).cloned()).collect();

        let responses: Vec<String> = responses
            .into_iter()
            .zip(&known)
            .filter(|(_, known)| known.is_none())
            .map(|(response, _)| response)
            .collect();
        let fresh = if responses.is_empty() {
            Vec::new()
        } else {
            self.judge.grade(Request::new(GradeRequest { responses, ..case })).await?.into_inner().grades
        };
        let mut fresh = fresh.into_iter();
        let grades = keys.into_iter().zip(known).filter_map(|(key, known)| {
            let grade = known.map(|verdicts| Grade { verdicts, ..Grade::default() }).or_else(|| fresh.next())?;
            self.verdicts().filter(|_| grade.failure.is_none()).map(|mut cache| cache.put(key, grade.verdicts.clone()));
            Some(grade)
        });
        Ok(Response::new(GradeResponse { grades: grades.collect() }))
    }
}
