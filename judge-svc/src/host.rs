//! The judge as a service for many jobs: each request is graded as its own job's recipe says.

use forage_core::job::JobSpec;
use forage_core::recipe::{self, JudgeBackend};
use forage_proto::v1::judge_service_server::{JudgeService, JudgeServiceServer};
use forage_proto::v1::{GradeRequest, GradeResponse};
use forage_service::LARGEST_MESSAGE;
use forage_service::hosted::Hosted;
use forage_service::member::Member;
use tonic::{Code, Request, Response, Status};

use crate::{CachingJudge, Judge, JudgeError};

#[derive(Clone)]
pub struct JudgeHost(Hosted<CachingJudge>);

/// The judge's role among the job's models, and its settings.
pub(crate) fn chosen(spec: &JobSpec, evaluation: bool) -> (&'static str, &recipe::Judge) {
    spec.recipe
        .eval
        .judge
        .as_ref()
        .filter(|_| evaluation)
        .map_or(("judge", &spec.recipe.judge), |judge| ("eval_judge", judge))
}

/// All that decides its verdicts.
fn key(spec: &JobSpec, evaluation: bool) -> String {
    let (role, settings) = chosen(spec, evaluation);
    let prompt = spec.prompts.get("judge").filter(|_| settings.backend != JudgeBackend::Similarity);
    let time_limit = settings.url.as_ref().map(|_| spec.recipe.actor.call_seconds);
    serde_json::json!([
        settings,
        spec.revision(role),
        prompt,
        spec.recipe.deterministic,
        spec.recipe.model.cpu_kernel,
        spec.recipe.model.runner,
        spec.recipe.model.gpu_kernels,
        time_limit
    ])
    .to_string()
}

async fn load(spec: &JobSpec, evaluation: bool) -> Result<CachingJudge, JudgeError> {
    Ok(CachingJudge::new(Judge::load(spec, evaluation).await?, spec.recipe.deterministic))
}

impl JudgeHost {
    pub fn new(member: Member) -> Self {
        Self(Hosted::new(member, |_| {}))
    }

    /// Loads the judges that a job with this spec would use, and keeps them.
    pub async fn preload(&self, spec: &JobSpec) -> Result<(), JudgeError> {
        for (role, _) in spec.recipe.judges() {
            self.0.preload(key(spec, role == "eval_judge"), load(spec, role == "eval_judge").await?);
        }
        Ok(())
    }

    pub fn into_server(self) -> JudgeServiceServer<Self> {
        JudgeServiceServer::new(self).max_decoding_message_size(LARGEST_MESSAGE)
    }
}

#[tonic::async_trait]
impl JudgeService for JudgeHost {
    async fn grade(&self, request: Request<GradeRequest>) -> Result<Response<GradeResponse>, Status> {
        let &GradeRequest { ref job_id, evaluation, .. } = request.get_ref();
        let spec = self.0.spec(job_id).await?;
        let key = key(&spec, evaluation);
        let refusal = |error| {
            if let JudgeError::Unreachable(_) = error {
                error.into()
            } else {
                Status::failed_precondition(error.to_string())
            }
        };
        let start = || async move { load(&spec, evaluation).await.map_err(refusal) };
        let reply = self.0.get(job_id, &key, start).await?.grade(request).await;
        // An engine does not outlive a failed step, so the next request gets a new one.
        reply.inspect_err(|status| {
            if status.code() == Code::Aborted {
                self.0.evict(&key);
            }
        })
    }
}
