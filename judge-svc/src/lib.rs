//! Grades responses against a rubric: 0, 1 or 2 for each aspect that is not, partly or well covered.

mod cache;
mod host;
mod model;
mod openai;
mod reply;
mod similarity;

use std::sync::Arc;
use std::time::Duration;

use forage_core::example::Aspect;
use forage_core::job::JobSpec;
use forage_core::recipe::JudgeBackend;
use forage_model::decoder::Decoder;
use forage_model::encoder::{Encoder, EncoderSettings};
use forage_model::engine::{Engine, EngineSettings};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::text::ChatTokenizer;
use forage_proto::v1::judge_service_server::{JudgeService, JudgeServiceServer};
use forage_proto::v1::{Grade, GradeRequest, GradeResponse};
use forage_service::LARGEST_MESSAGE;
use forage_service::wire::Wire;
use tonic::{Request, Response, Status};

pub use self::cache::CachingJudge;
pub use self::host::JudgeHost;
pub use self::model::ModelJudge;
pub use self::openai::OpenAiJudge;
pub use self::similarity::SimilarityJudge;

/// A BERT's whole context.
const ENCODER_TOKENS: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum JudgeError {
    #[error(transparent)]
    Model(#[from] forage_model::ModelError),
    #[error(transparent)]
    Codec(#[from] forage_core::codec::CodecError),
    #[error(transparent)]
    Prompt(#[from] forage_core::prompts::PromptError),
    #[error("the judge's tokenizer has no token of its own for each of 0, 1 and 2")]
    NoScoreTokens,
    /// This and the next three are a server's. It failed on one request, and may not the next time.
    #[error("{0}")]
    Server(String),
    /// It will never take this request.
    #[error("{0}")]
    Refused(String),
    /// It will never take any.
    #[error("{0}")]
    Misconfigured(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("a grading task failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

/// A question, what a good answer to it covers, and the responses to grade. The judge never sees the profile.
struct Case {
    question: String,
    narrative: Option<String>,
    rubric: Vec<Aspect>,
    responses: Vec<String>,
}

/// For each response, its verdicts or why it has none.
type Grades = Vec<Result<Vec<f64>, JudgeError>>;

pub enum Judge {
    Model(ModelJudge),
    OpenAi(OpenAiJudge),
    Similarity(SimilarityJudge),
}

impl Judge {
    /// The job's judge of training, or of held-out answers.
    pub async fn load(spec: &JobSpec, evaluation: bool) -> Result<Self, JudgeError> {
        let (recipe, (role, settings)) = (&spec.recipe, host::chosen(spec, evaluation));
        if settings.backend == JudgeBackend::Openai {
            // Short enough that a request which hangs is tried again within the actor's own limit.
            let judge =
                OpenAiJudge::new(settings, spec.prompts()?.into(), Duration::from_secs(recipe.actor.call_seconds) / 4)?;
            return judge.check().await.map(|()| Self::OpenAi(judge));
        }
        let (placement, deterministic) = (Placement::new(&settings.device, settings.dtype)?, recipe.deterministic);
        let folder = ModelFolder::find(&settings.model, spec.revision(role)).await?;
        if settings.backend == JudgeBackend::Similarity {
            let encoding =
                EncoderSettings { placement, max_tokens: ENCODER_TOKENS, normalize: true, deterministic, cores: 1 };
            return Ok(Self::Similarity(SimilarityJudge::new(settings, Encoder::load(folder, encoding).await?)));
        }
        let codec = Arc::new(ChatTokenizer::load(&folder)?);
        let decoder = Decoder::open(folder, placement.with_kernels_of(&recipe.model)).await?;
        let batch_tokens = recipe.judge_batch_tokens(settings);
        let size = EngineSettings::within(&decoder, settings.kv_cache_mb, batch_tokens, recipe.model.threads);
        let engine = Engine::start(decoder, size)?;
        ModelJudge::new(settings.verdict, deterministic, engine, codec, spec.prompts()?.into()).map(Self::Model)
    }

    pub fn into_server(self) -> JudgeServiceServer<Self> {
        JudgeServiceServer::new(self).max_decoding_message_size(LARGEST_MESSAGE)
    }
}

#[tonic::async_trait]
impl JudgeService for Judge {
    async fn grade(&self, request: Request<GradeRequest>) -> Result<Response<GradeResponse>, Status> {
        let GradeRequest { question, narrative, rubric, responses, .. } = request.into_inner();
        if rubric.is_empty() {
            return Err(Status::invalid_argument("the rubric is empty"));
        }
        let case = Case { question, narrative, rubric: Wire::from_wire(rubric)?, responses };
        let grades = match self {
            Self::Model(judge) => judge.grade(case).await,
            Self::Similarity(judge) => judge.grade(case).await,
            Self::OpenAi(judge) => judge.grade(case).await,
        };
        let grades = grades?.into_iter().map(|grade| match grade {
            Ok(verdicts) => Grade { verdicts, ..Grade::default() },
            Err(error) => Grade {
                verdicts: Vec::new(),
                failure: Some(error.to_string()),
                failure_is_final: matches!(error, JudgeError::Refused(_)),
            },
        });
        Ok(Response::new(GradeResponse { grades: grades.collect() }))
    }
}

impl From<JudgeError> for Status {
    fn from(error: JudgeError) -> Self {
        match error {
            JudgeError::Model(forage_model::ModelError::Failed(_)) => Self::aborted(error.to_string()),
            JudgeError::Unreachable(cause) => Self::unavailable(cause),
            JudgeError::Misconfigured(cause) => Self::failed_precondition(cause),
            _ => Self::internal(error.to_string()),
        }
    }
}
