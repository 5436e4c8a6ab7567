//! The five services in one process, talking gRPC over loopback.

use forage_actor::{Actor, Policies};
use forage_coordinator::Job;
use forage_core::example::Passage;
use forage_core::recipe::{Dtype, JudgeBackend, Recipe};
use forage_judge_svc::{Judge, ModelJudge, SimilarityJudge};
use forage_model::decoder::Decoder;
use forage_model::encoder::{Encoder, EncoderSettings};
use forage_model::engine::{Engine, EngineSettings};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::text::ChatTokenizer;
use forage_model::thread;
use forage_retriever_svc::{Method, Retriever};
use forage_service::client::{self, CoordinatorClient};
use forage_service::server::Server;
use tokio::task::JoinSet;
use tonic::transport::Channel;

use super::inputs::Inputs;
use super::progress::Progress;
use crate::failure::Failure;

/// A BERT's whole context.
const JUDGE_ENCODER_TOKENS: usize = 512;

pub struct Models {
    policy: Decoder,
    retriever: Retriever,
    judge: Option<Judge>,
}

pub async fn load_models(
    inputs: &Inputs,
    corpus: Option<Vec<Passage>>,
    progress: &Progress,
) -> Result<Models, Failure> {
    progress.status("loading the models");
    let (recipe, retrieval) = (&inputs.recipe, &inputs.recipe.retrieval);
    let policy = load_decoder(&inputs.policy, inputs.placement).await?;
    let judge = match &inputs.judge {
        Some(folder) => Some(load_judge(inputs, folder).await?),
        None => None,
    };
    let method = match &inputs.encoder {
        Some(folder) => {
            // Queries are small and run beside decoding, so only a corpus is worth every core.
            let cores = if corpus.is_some() { recipe.model.threads } else { 1 };
            let encoder = start_encoder(recipe, folder, &retrieval.device, retrieval.max_tokens, cores).await?;
            Method::Dense {
                encoder,
                query_prefix: retrieval.query_prefix.clone(),
                passage_prefix: retrieval.passage_prefix.clone(),
            }
        }
        None => Method::Bm25,
    };
    progress.status("indexing");
    let retriever = Retriever::new(method, corpus, retrieval.cached_passages).await.map_err(Failure::run)?;
    Ok(Models { policy, retriever, judge })
}

async fn load_decoder(folder: &ModelFolder, placement: Placement) -> Result<Decoder, Failure> {
    let folder = folder.clone();
    Ok(thread::run("loader", 0, move || Decoder::load(&folder, placement)).await?)
}

async fn start_encoder(
    recipe: &Recipe,
    folder: &ModelFolder,
    device: &str,
    max_tokens: usize,
    cores: usize,
) -> Result<Encoder, Failure> {
    let settings = EncoderSettings {
        placement: Placement::new(device, Dtype::F32)?,
        max_tokens,
        deterministic: recipe.deterministic,
        cores,
    };
    let folder = folder.clone();
    Ok(thread::run("loader", 0, move || Encoder::start(&folder, settings)).await?)
}

fn start_engine(recipe: &Recipe, decoder: Decoder, kv_cache_mb: usize) -> Result<Engine, Failure> {
    let kv_slots = decoder.config.kv_slots(kv_cache_mb, decoder.placement.kind);
    Ok(Engine::start(
        decoder,
        EngineSettings { kv_slots, batch_tokens: recipe.actor.batch_tokens, cores: recipe.model.threads },
    )?)
}

async fn load_judge(inputs: &Inputs, folder: &ModelFolder) -> Result<Judge, Failure> {
    let (recipe, settings) = (&inputs.recipe, &inputs.recipe.judge);
    if settings.backend == JudgeBackend::Similarity {
        let encoder = start_encoder(recipe, folder, &settings.device, JUDGE_ENCODER_TOKENS, 1).await?;
        return Ok(Judge::Similarity(SimilarityJudge::new(recipe, encoder)));
    }
    let placement = Placement::new(&settings.device, settings.dtype)?.with_cpu_kernel(recipe.model.cpu_kernel);
    let engine = start_engine(recipe, load_decoder(folder, placement).await?, settings.kv_cache_mb)?;
    let judge =
        ModelJudge::new(recipe, engine, std::sync::Arc::new(ChatTokenizer::load(folder)?), inputs.prompts.clone());
    judge.map(Judge::Model).map_err(Failure::input)
}

/// The running services. Dropping this stops them.
pub struct Services {
    coordinator: Channel,
    roles: JoinSet<Result<(), Failure>>,
}

impl Services {
    pub async fn start(
        inputs: &Inputs,
        Models { policy, retriever, judge }: Models,
        job: Job,
    ) -> Result<Self, Failure> {
        let recipe = inputs.recipe.clone();
        let mut roles = JoinSet::new();
        let coordinator = Server::on_loopback(job.clone().into_server()).await.map_err(Failure::run)?;
        let retriever = Server::on_loopback(retriever.into_server()).await.map_err(Failure::run)?;
        let judge = match judge {
            Some(judge) => Some(Server::on_loopback(judge.into_server()).await.map_err(Failure::run)?),
            None => None,
        };
        let actor = Actor {
            engine: start_engine(&recipe, policy.share(), recipe.actor.kv_cache_mb)?,
            recipe: recipe.clone(),
            protocol: inputs.protocol.clone(),
            retriever: client::retriever(retriever.channel()),
            judge: judge.as_ref().map(|judge| client::judge(judge.channel())),
        };
        let acting = forage_actor::run(
            actor,
            Policies::new(&policy, recipe.lora.clone()),
            client::coordinator(coordinator.channel()),
        );
        let learning = forage_learner::run(recipe, policy, client::coordinator(coordinator.channel()));
        let channel = coordinator.channel();

        roles.spawn(async { acting.await.map_err(|error| Failure::run(format!("the actor: {error}"))) });
        roles.spawn(async { learning.await.map_err(|error| Failure::run(format!("the learner: {error}"))) });
        roles.spawn(async move { Err(job.keep_time().await.into()) });
        for mut server in [coordinator, retriever].into_iter().chain(judge) {
            roles.spawn(async move { Err(Failure::run(server.failure().await)) });
        }
        Ok(Self { coordinator: channel, roles })
    }

    pub fn coordinator(&self) -> CoordinatorClient {
        client::coordinator(self.coordinator.clone())
    }

    /// Waits until any service fails or panics.
    pub async fn failure(&mut self) -> Failure {
        while let Some(ended) = self.roles.join_next().await {
            if let Err(failure) = ended.map_err(Failure::run).flatten() {
                return failure;
            }
        }
        Failure::run("every service has stopped")
    }
}
