//! A conversation with a policy, through the actor and the retriever that training uses.

use std::num::NonZeroU32;
use std::sync::Arc;

use forage_actor::Actor;
pub use forage_actor::Written;
use forage_common::failure::Failure;
use forage_common::settings;
use forage_core::codec::Codec;
use forage_core::episode::Protocol;
use forage_core::example::{Example, Role, Utterance};
use forage_core::recipe::Recipe;
use forage_core::seed::Seed;
use forage_core::trajectory::Trajectory;
use forage_model::decoder::{Adapter, SharedDecoder, read_peft};
use forage_model::engine::{Engine, Policy, Sampling};
use forage_model::text::ChatTokenizer;
use forage_model::{ModelError, tensors, thread};
use forage_retriever_svc::Retriever;
use forage_roles::intake;
use forage_service::auth::Tokens;
use forage_service::server::{Builder, Listening, Server};
use forage_service::{client, random_id};
use tokio::sync::mpsc::UnboundedSender;

pub struct Conversation {
    actor: Actor,
    policy: Policy,
    /// The profile, and what has been said.
    example: Example,
    _retriever: Server,
}

impl Conversation {
    pub async fn start(recipe: Recipe, example: Example) -> Result<Self, Failure> {
        intake::require_devices(&recipe)?;
        let spec = settings::spec(recipe)?;
        let (recipe, (folder, decoder)) = (Arc::new(spec.recipe.clone()), SharedDecoder::default().get(&spec).await?);
        let prompts = spec.prompts().map_err(Failure::input)?;
        let protocol =
            Protocol::new(&recipe, prompts.into(), Arc::new(ChatTokenizer::load(&folder)?)).map_err(Failure::input)?;
        intake::check_episodes_fit(&recipe, &protocol, &decoder.config)?;

        let (adapter, config, placement) = (recipe.model.adapter.clone(), decoder.config.clone(), decoder.placement);
        let read = move || {
            let Some(folder) = adapter else { return Ok(Policy::PRETRAINED) };
            let (lora, weights) = read_peft(&folder, &config)?;
            Ok::<_, ModelError>(Policy::new(&Adapter::from_tensors(
                &config,
                placement,
                &lora,
                &tensors::from_bytes(&weights)?,
            )?))
        };
        let policy = thread::run("weights", 1, read).await?;

        // Other users of this machine can reach the port too.
        let (socket, token) = (Listening::on_loopback()?, random_id(16));
        let mut server = Builder::on_loopback().with(Retriever::load(&spec).await?.into_server());
        server.tokens = Some(Tokens::parse(&format!("worker worker {token}"), NonZeroU32::MAX).map_err(Failure::run)?);
        let actor = Actor {
            job_id: String::new(),
            protocol: protocol.into(),
            engine: Engine::for_recipe(&recipe, decoder, recipe.actor.kv_cache_mb)?,
            retriever: client::retriever(socket.pool(Some(token))),
            judge: client::judge(socket.pool(None)),
            remote_rewards: Default::default(),
            bertscore: None,
            recipe,
        };
        Ok(Self { actor, policy, example, _retriever: server.start_on(socket).await? })
    }

    /// The tokenizer that turns the tokens of an answer into text.
    pub fn codec(&self) -> Arc<dyn Codec> {
        self.actor.protocol.codec().clone()
    }

    /// Forgets what has been said, and keeps the profile.
    pub fn clear(&mut self) {
        self.example.history.clear();
    }

    /// Answers the next question, and sends each token to `live` as it is written.
    pub async fn ask(&mut self, question: String, live: UnboundedSender<Written>) -> Result<Trajectory, Failure> {
        self.example.question = question.clone();
        let recipe = &self.actor.recipe;
        let seed = Seed::new(recipe.seed).with(&question).at(self.example.history.len() as u64);
        let sampling =
            Sampling { temperature: recipe.eval.temperature, top_p: recipe.rollout.top_p, allowed: None, seed };
        let trajectory = self.actor.answer(&self.example, &self.policy, sampling, live).await;
        let trajectory = trajectory.map_err(|error| match error {
            forage_actor::ActorError::Episode(_) => Failure::input(error),
            _ => Failure::run(error),
        })?;
        self.example.history.push(Utterance { role: Role::User, text: question });
        if let Some(answer) = &trajectory.answer {
            self.example.history.push(Utterance { role: Role::Assistant, text: answer.clone() });
        }
        Ok(trajectory)
    }
}
