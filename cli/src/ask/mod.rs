//! `forage ask`: a question or a conversation, through the actor and the retriever that training uses.

mod stream;

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use forage_actor::Actor;
use forage_core::episode::Protocol;
use forage_core::example::{Example, Role, Utterance};
use forage_core::recipe::{Prefetch, Recipe, Use};
use forage_core::seed::Seed;
use forage_data::read_profile;
use forage_model::decoder::{Adapter, SharedDecoder, read_peft};
use forage_model::engine::{Engine, Policy, Sampling};
use forage_model::text::ChatTokenizer;
use forage_model::{ModelError, tensors, thread};
use forage_retriever_svc::Retriever;
use forage_service::auth::Tokens;
use forage_service::server::{Builder, Listening, Server};
use forage_service::{client, random_id};
use serde_json::json;
use tokio::sync::mpsc;

use crate::failure::Failure;
use crate::intake;
use crate::output::print;
use crate::progress::Progress;
use crate::settings::{self, of_policy, with_flags};

#[derive(clap::Args)]
pub struct Arguments {
    /// A finished run's folder, or a TOML recipe
    #[arg(value_name = "RUN|RECIPE")]
    source: PathBuf,
    /// Without one, each line of the input is the next question of a conversation
    question: Option<String>,
    /// Search the asker's notes: a folder of text or Markdown files, one such file, or a file of passages
    #[arg(long, value_name = "PATH", conflicts_with = "corpus")]
    profile: Option<PathBuf>,
    /// Search this file of passages [default: what the run searched]
    #[arg(long, value_name = "FILE")]
    corpus: Option<String>,
    /// Override a recipe key, such as eval.temperature=1
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print a JSON line for each answer, in place of the stream
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let recipe = load(&arguments)?;
    let profile = arguments.profile.as_deref().map(read_profile).transpose()?.unwrap_or_default();
    progress.status("loading the models");
    let mut conversation = Conversation::start(recipe, Example { profile, ..Example::default() }).await?;
    progress.finish();
    if let Some(question) = arguments.question {
        return conversation.ask(question, arguments.json).await;
    }
    let is_typed = io::stdin().is_terminal();
    if is_typed {
        progress.say("Type a question. An empty line starts a new conversation, and Ctrl-D ends.");
    }
    loop {
        let _ = console::Term::stderr().write_str(if is_typed { "> " } else { "" });
        let Some(line) = io::stdin().lines().next() else { return Ok(()) };
        match line.map_err(|cause| Failure::input(format!("standard input: {cause}")))?.trim() {
            "" => conversation.example.history.clear(),
            question => match conversation.ask(question.to_owned(), arguments.json).await {
                Err(failure @ Failure::Input(_)) if is_typed => progress.say(&failure.to_string()),
                outcome => outcome?,
            },
        }
    }
}

fn load(Arguments { source, question, profile, corpus, set, .. }: &Arguments) -> Result<Recipe, Failure> {
    if question.as_ref().is_some_and(|question| question.trim().is_empty()) {
        return Err(Failure::input("the question is empty"));
    }
    let unset = (profile.is_some() || corpus.is_some()).then_some("");
    let sources =
        [("retrieval.index", unset), ("retrieval.url", unset), ("retrieval.corpus", corpus.as_deref().or(unset))];
    let defaults = with_flags(&["eval.temperature=0", "eval.swap_profiles=false"].map(String::from), &sources);
    let recipe = of_policy(source, &[&defaults[..], set].concat(), Use::Settings)?;
    let searches = recipe.eval_searches() > 0 || recipe.rollout.prefetch != Prefetch::None;
    match () {
        () if recipe.model.name.is_empty() => Err(Failure::input("model.name is missing: give a hub id or a folder")),
        () if searches && recipe.retrieval.is_personal() && profile.is_none() => {
            Err(Failure::input("there is nothing to search: give --profile or --corpus"))
        }
        // Nothing is scored, so no judge is needed.
        () => Ok(Recipe { rewards: Vec::new(), ..recipe }),
    }
}

struct Conversation {
    actor: Actor,
    policy: Policy,
    /// The profile, and what has been said.
    example: Example,
    _retriever: Server,
}

impl Conversation {
    async fn start(recipe: Recipe, example: Example) -> Result<Self, Failure> {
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

    async fn ask(&mut self, question: String, as_json: bool) -> Result<(), Failure> {
        self.example.question = question.clone();
        let (recipe, (live, written)) = (&self.actor.recipe, mpsc::unbounded_channel());
        let seed = Seed::new(recipe.seed).with(&question).at(self.example.history.len() as u64);
        let sampling =
            Sampling { temperature: recipe.eval.temperature, top_p: recipe.rollout.top_p, allowed: None, seed };
        let show = async { if as_json { Ok(()) } else { stream::show(written, &**self.actor.protocol.codec()).await } };
        let (trajectory, shown) = tokio::join!(self.actor.answer(&self.example, &self.policy, sampling, live), show);
        let trajectory = trajectory.map_err(|error| match error {
            forage_actor::ActorError::Episode(_) => Failure::input(error),
            _ => Failure::run(error),
        })?;
        shown?;
        let (answer, queries, retrieved) = (trajectory.answer, trajectory.queries, trajectory.retrieved);
        match &answer {
            _ if as_json => {
                print(json!({"question": question, "answer": answer, "queries": queries, "retrieved": retrieved}))
            }
            None => print("(It gave no answer.)"),
            Some(_) => {}
        }
        let said = [(Role::User, Some(question)), (Role::Assistant, answer)];
        self.example.history.extend(said.into_iter().filter_map(|(role, text)| Some(Utterance { role, text: text? })));
        Ok(())
    }
}
