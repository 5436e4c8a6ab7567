//! Plays one episode, with tokens from the engine or from a demonstration's script.

use forage_core::codec::Token;
use forage_core::episode::{Demonstration, Episode, EpisodeError, Need, Part, Prompt, Turn};
use forage_core::example::Example;
use forage_core::tags::Action;
use forage_core::trajectory::{Author, Draw, Trajectory};
use forage_model::ModelError;
use forage_model::generator::{CompletionRequest, Generator, PolicyHandle, Sampling};
use forage_service::metrics::Busy;
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::search::Searcher;
use crate::{Actor, ActorError};

/// The most tokens of the pretrained model's own answer that a demonstration uses. Short ones teach it to stop in time.
const OWN_ANSWER_TOKENS: usize = 20;

/// Hears of an episode's tokens as they come: in order, and some of them twice.
pub type Live = mpsc::UnboundedSender<Written>;

pub struct Written {
    pub position: usize,
    pub author: Author,
    pub token: Token,
}

impl<G: Generator> Actor<G> {
    /// Answers as in an evaluation, with no scoring.
    pub async fn answer(
        &self,
        example: &Example,
        policy: &G::Policy,
        sampling: Sampling,
        live: Live,
    ) -> Result<Trajectory, ActorError> {
        let prompt = self.prompt(example, self.recipe.eval_searches(), policy).await?;
        self.play(&prompt, policy, sampling, &Searcher::new(self, example), Some(&live)).await
    }

    pub(crate) async fn play(
        &self,
        prompt: &Prompt,
        policy: &G::Policy,
        sampling: Sampling,
        searcher: &Searcher<'_, G>,
        live: Option<&Live>,
    ) -> Result<Trajectory, ActorError> {
        let (mut episode, mut told) = (Episode::new(&self.protocol, prompt)?, 0);
        loop {
            if let Some(live) = live {
                let news = episode.tokens().iter().zip(episode.transcript().authors()).enumerate().skip(told);
                news.for_each(|(position, (&token, &author))| _ = live.send(Written { position, author, token }));
                told = episode.tokens().len();
            }
            match episode.need().clone() {
                Need::Tokens(turn) => {
                    episode.supply_tokens(self.generate(episode.tokens(), turn, policy, &sampling, live).await?)?
                }
                Need::Passages { query } => episode.supply_passages(&searcher.search(&query).await?)?,
                Need::Nothing => break,
            }
        }
        self.finish(episode)
    }

    /// The episode in which the policy gives a reference answer at once. Epochs take turns among the references.
    pub(crate) fn recite(&self, prompt: &Prompt, example: &Example, epoch: u64) -> Result<Trajectory, ActorError> {
        let answer = example.answers.get(epoch as usize % example.answers.len().max(1)).cloned().unwrap_or_default();
        let (action, mut episode) = (Action::Answer(answer), Episode::new(&self.protocol, prompt)?);
        while let Need::Tokens(turn) = episode.need().clone() {
            episode.supply_tokens(Demonstration::script(&self.protocol, &turn, &action)?)?;
        }
        self.finish(episode)
    }

    fn finish(&self, episode: Episode) -> Result<Trajectory, ActorError> {
        let trajectory = episode.finish();
        let texts = trajectory.transcript.spans().map(|(_, tokens)| self.protocol.codec().decode(tokens));
        Ok(Trajectory { texts: texts.collect::<Result<_, _>>().map_err(EpisodeError::from)?, ..trajectory })
    }

    /// Answers with a retrieved passage, or else with the pretrained model's own first sentence.
    pub(crate) async fn demonstrate(
        &self,
        prompt: &Prompt,
        example: &Example,
        policy: &G::Policy,
        demonstration: Demonstration,
    ) -> Result<Trajectory, ActorError> {
        let query = demonstration.query(example).filter(|_| prompt.max_searches > 0);
        let searcher = Searcher::new(self, example);
        let mut action = match query {
            Some(query) => Action::Search(query),
            None => Action::Answer(self.own_answer(example, policy).await?),
        };
        let mut episode = Episode::new(&self.protocol, prompt)?;
        loop {
            match episode.need().clone() {
                Need::Tokens(turn) => episode.supply_tokens(Demonstration::script(&self.protocol, &turn, &action)?)?,
                Need::Passages { query } => {
                    let passages = searcher.search(&query).await?;
                    episode.supply_passages(&passages)?;
                    action = Action::Answer(match demonstration.quote(&passages) {
                        Some(quote) => quote,
                        None => self.own_answer(example, policy).await?,
                    });
                }
                Need::Nothing => return Ok(episode.finish()),
            }
        }
    }

    async fn own_answer(&self, example: &Example, policy: &G::Policy) -> Result<String, ActorError> {
        let codec = self.protocol.codec();
        let prompt = codec.encode_prompt(&example.question).map_err(EpisodeError::from)?;
        let max_tokens = OWN_ANSWER_TOKENS.min(self.recipe.rollout.turn_tokens);
        let sentence = Turn {
            part: Part::Answer,
            max_tokens,
            allowed: None,
            stop_texts: [".", "!", "\n"].map(String::from).into(),
        };
        let draws = self.generate(&prompt, sentence, policy, &Sampling::greedy(), None).await?;
        let tokens: Vec<Token> = draws.iter().map(|draw| draw.token).filter(|&token| !codec.is_end(token)).collect();
        let answer = codec.decode(&tokens).map_err(EpisodeError::from)?;
        Ok(if answer.trim().is_empty() { example.question.clone() } else { answer })
    }

    async fn generate(
        &self,
        tokens: &[Token],
        turn: Turn,
        policy: &G::Policy,
        sampling: &Sampling,
        live: Option<&Live>,
    ) -> Result<Vec<Draw>, ActorError> {
        let request = CompletionRequest {
            tokens: tokens.to_vec(),
            sampling: Sampling { allowed: turn.allowed.clone(), ..sampling.clone() },
            max_tokens: turn.max_tokens,
            stop: turn.stop_rules(),
        };
        let _busy = Busy::start();
        let span = tracing::info_span!("generate", context_tokens = tokens.len());
        let complete = |stream| self.engine.complete(policy, request, self.protocol.codec(), stream).instrument(span);
        let completion = match live {
            None => complete(None).await?,
            Some(live) => {
                let (stream, drawn) = mpsc::unbounded_channel();
                let (completion, ()) = tokio::join!(complete(Some(stream)), pass_on(drawn, tokens.len(), live));
                completion?
            }
        };
        // The learner weights each token by the version that its group names, so no other may have written it.
        if completion.version != policy.version() {
            let cause = format!("version {} answered a request for version {}", completion.version, policy.version());
            return Err(ModelError::Failed(cause).into());
        }
        Ok(completion.draws)
    }
}

/// Tells `live` of each token that the policy draws, until the request has ended.
async fn pass_on(mut drawn: mpsc::UnboundedReceiver<Token>, first_position: usize, live: &Live) {
    let mut position = first_position;
    while let Some(token) = drawn.recv().await {
        // A listener that has left does not stop the episode.
        let _ = live.send(Written { position, author: Author::Policy, token });
        position += 1;
    }
}
