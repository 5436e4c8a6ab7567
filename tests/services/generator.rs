//! The actor on a generator that is not the engine, and that has no model at all.

use std::sync::{Arc, Mutex};

use forage_actor::Actor;
use forage_core::codec::{Codec, Token};
use forage_core::example::Example;
use forage_core::recipe::Recipe;
use forage_core::trajectory::{Author, Draw};
use forage_model::Result;
use forage_model::generator::{Completion, CompletionRequest, Generator, PolicyHandle, Sampling};
use forage_retriever_svc::Method;
use forage_service::client;
use forage_service::server::Server;
use tokio::sync::mpsc;

use super::serve_retriever;
use crate::support::*;

/// Writes its texts in turn, each until the request's stop rules are met. It always claims to be version 7.
#[derive(Clone)]
struct Scripted(Arc<Mutex<Vec<&'static str>>>);

#[derive(Clone)]
struct Version(u32);

impl PolicyHandle for Version {
    fn pretrained() -> Self {
        Self(0)
    }

    fn version(&self) -> u32 {
        self.0
    }

    fn isolated(&self) -> Self {
        self.clone()
    }
}

impl Generator for Scripted {
    type Policy = Version;

    async fn complete_all(
        &self,
        policy: &Version,
        requests: Vec<CompletionRequest>,
        codec: &Arc<dyn Codec>,
    ) -> Vec<Result<Completion>> {
        let mut completions = Vec::new();
        for request in requests {
            completions.push(self.complete(policy, request, codec, None).await);
        }
        completions
    }

    async fn complete(
        &self,
        _: &Version,
        request: CompletionRequest,
        codec: &Arc<dyn Codec>,
        stream: Option<mpsc::UnboundedSender<Token>>,
    ) -> Result<Completion> {
        let tokens = codec.encode_markup(self.0.lock().unwrap().remove(0)).unwrap();
        let length = (1..=tokens.len()).find(|&length| request.stop.are_met(&**codec, &tokens[..length])).unwrap();
        let mut draws = Vec::new();
        for &token in &tokens[..length] {
            stream.as_ref().unwrap().send(token).unwrap();
            draws.push(Draw { token, logprob: -1.0, allowed: None });
        }
        Ok(Completion { draws, choices: Vec::new(), version: 7 })
    }
}

async fn actor(script: &[&'static str]) -> (Server, Actor<Scripted>) {
    let recipe = Recipe::default();
    let (server, retriever) = serve_retriever(Method::Bm25, None, 100).await;
    let actor = Actor {
        job_id: String::new(),
        protocol: Arc::new(protocol(&tiny_folder(), &recipe)),
        recipe: Arc::new(recipe),
        engine: Scripted(Arc::new(Mutex::new(script.to_vec()))),
        retriever,
        judge: client::judge(server.pool()),
        remote_rewards: [].into(),
        bertscore: None,
    };
    (server, actor)
}

fn example() -> Example {
    Example { question: "What do I like?".into(), profile: passages(&["I like tea."]), ..Example::default() }
}

#[tokio::test]
async fn an_episode_is_played_and_streamed_through_data_alone() {
    let (_server, actor) = actor(&["<search>tea</search> and on", "<answer>Tea.</answer> and on"]).await;
    let (live, mut written) = mpsc::unbounded_channel();
    let trajectory = actor.answer(&example(), &Version(7), Sampling::greedy(), live).await.unwrap();
    assert_eq!(trajectory.queries, ["tea"]);
    assert_eq!(trajectory.answer.as_deref(), Some("Tea."));
    assert_eq!(trajectory.texts[1], "<search>tea</search>");

    let mut policy_tokens_heard = 0;
    while let Some(heard) = written.recv().await {
        assert_eq!(heard.token, trajectory.transcript.tokens()[heard.position]);
        policy_tokens_heard += usize::from(heard.author == Author::Policy);
    }
    // Each is heard as it is drawn, and again when its turn has ended.
    assert_eq!(policy_tokens_heard, 2 * trajectory.transcript.draws().count());
}

#[tokio::test]
async fn tokens_from_another_version_are_refused() {
    let (_server, actor) = actor(&["<answer>Tea.</answer>"]).await;
    let (live, _written) = mpsc::unbounded_channel();
    let error = actor.answer(&example(), &Version(8), Sampling::greedy(), live).await.unwrap_err();
    assert!(error.to_string().contains("version 7 answered a request for version 8"), "{error}");
}
