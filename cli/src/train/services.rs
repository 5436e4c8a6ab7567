//! The five services in one process, talking gRPC over loopback.

use std::collections::BTreeMap;

use forage_actor::{Actor, Policies};
use forage_coordinator::Job;
use forage_core::recipe::Recipe;
use forage_judge_svc::Judge;
use forage_model::decoder::Decoder;
use forage_model::encoder::BertScorer;
use forage_model::engine::Engine;
use forage_model::placement::Placement;
use forage_retriever_svc::Retriever;
use forage_service::client::{self, CoordinatorClient, RewardClient};
use forage_service::server::Server;
use tokio::task::JoinSet;
use tonic::transport::Channel;

use super::inputs::Inputs;
use crate::failure::Failure;
use crate::progress::Progress;
use crate::settings::locate;

pub struct Models {
    policy: Decoder,
    retriever: Retriever,
    /// For training, and for evaluation.
    judges: [Option<Judge>; 2],
    remote_rewards: BTreeMap<String, RewardClient>,
    bertscore: Option<BertScorer>,
}

impl Models {
    pub async fn load(inputs: &Inputs, progress: &Progress) -> Result<Self, Failure> {
        progress.status("loading the models");
        let mut recipe = Recipe::clone(&inputs.recipe);
        let mut remote_rewards = BTreeMap::new();
        for (term, url) in recipe.rewards.iter().filter_map(|term| Some((term.metric(), term.url.as_ref()?))) {
            let connected = client::reward(url).await.map_err(|cause| Failure::input(format!("{term}: {cause}")))?;
            remote_rewards.insert(term, connected);
        }
        let policy = Decoder::open(inputs.policy.clone(), Placement::of(&recipe.model)?).await?;
        let mut judges = [None, None];
        for (judge, (role, settings)) in
            judges.iter_mut().zip([("judge", &recipe.judge), ("eval_judge", recipe.eval_judge())])
        {
            if inputs.revisions.contains_key(role) {
                *judge = Some(Judge::load(&recipe, settings, inputs.prompts.clone()).await?);
            }
        }
        if let Some(corpus) = &mut recipe.retrieval.corpus {
            *corpus = locate(corpus).await?;
            progress.status("indexing");
        }
        let (retriever, bertscore) = (Retriever::load(&recipe).await?, BertScorer::load(&recipe).await?);
        Ok(Self { policy, retriever, judges, remote_rewards, bertscore })
    }
}

/// The running services. Dropping this stops them.
pub struct Services {
    coordinator: Channel,
    roles: JoinSet<Result<(), Failure>>,
}

impl Services {
    pub async fn start(inputs: &Inputs, models: Models, job: Job) -> Result<Self, Failure> {
        let (Models { policy, retriever, judges, remote_rewards, bertscore }, recipe) = (models, inputs.recipe.clone());
        let mut roles = JoinSet::new();
        let mut watch = |server: Result<Server, _>| -> Result<Channel, Failure> {
            let mut server = server.map_err(Failure::run)?;
            let channel = server.channel();
            roles.spawn(async move { Err(Failure::run(server.failure().await)) });
            Ok(channel)
        };
        let coordinator = watch(Server::on_loopback(job.clone().into_server()).await)?;
        let retriever = client::retriever(watch(Server::on_loopback(retriever.into_server()).await)?);
        let mut clients = [None, None];
        for (client, judge) in clients.iter_mut().zip(judges) {
            if let Some(judge) = judge {
                *client = Some(client::judge(watch(Server::on_loopback(judge.into_server()).await)?));
            }
        }
        let [judge, eval_judge] = clients;
        let engine = Engine::for_recipe(&recipe, policy.share(), recipe.actor.kv_cache_mb)?;
        let protocol = inputs.protocol.clone();
        let actor =
            Actor { recipe: recipe.clone(), protocol, engine, retriever, judge, eval_judge, remote_rewards, bertscore };
        let acting = forage_actor::run(
            actor,
            Policies::new(&policy, recipe.lora.clone()),
            client::coordinator(coordinator.clone()),
        );
        let learning = forage_learner::run(recipe, policy, client::coordinator(coordinator.clone()));

        roles.spawn(async { acting.await.map_err(|error| Failure::run(format!("the actor: {error}"))) });
        roles.spawn(async { learning.await.map_err(|error| Failure::run(format!("the learner: {error}"))) });
        roles.spawn(async move { Err(job.keep_time().await.into()) });
        Ok(Self { coordinator, roles })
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
