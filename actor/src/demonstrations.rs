//! Scripted episodes for supervised training: the warm start's demonstrations, and the SFT algorithm's targets.

use forage_core::codec::Token;
use forage_core::episode::{Demonstration, Episode, EpisodeError, Need, Part, Prompt, Turn};
use forage_core::example::Example;
use forage_core::tags::Action;
use forage_core::trajectory::Trajectory;
use forage_model::generator::{Generator, Sampling};

use crate::actor::Actor;
use crate::error::ActorError;
use crate::search::Searcher;

/// The most tokens of the model's own answer that a demonstration uses. Short answers teach the model to stop in time.
const OWN_ANSWER_TOKENS: usize = 20;

impl<G: Generator> Actor<G> {
    /// Scripts a warm-start episode, which teaches the format: at most one search, and then an answer.
    ///
    /// The answer quotes a retrieved passage. If there is none to quote, it is the model's own first sentence.
    pub(crate) async fn demonstrate(
        &self,
        prompt: &Prompt,
        example: &Example,
        policy: &G::Policy,
        demonstration: Demonstration,
    ) -> Result<Trajectory, ActorError> {
        let searcher = Searcher::new(self, example);
        let mut next_action = match demonstration.query(example) {
            Some(query) if prompt.max_searches > 0 => Action::Search(query),
            _ => Action::Answer(self.own_answer(example, policy).await?),
        };
        let mut episode = Episode::new(&self.protocol, prompt)?;
        loop {
            match episode.need().clone() {
                Need::Tokens(turn) => {
                    let scripted = Demonstration::script(&self.protocol, &turn, &next_action)?;
                    episode.supply_tokens(scripted)?;
                }
                Need::Passages { query } => {
                    let passages = searcher.search(&query).await?;
                    episode.supply_passages(&passages)?;
                    let answer = match demonstration.quote(&passages) {
                        Some(quote) => quote,
                        None => self.own_answer(example, policy).await?,
                    };
                    next_action = Action::Answer(answer);
                }
                Need::Nothing => return Ok(episode.finish()),
            }
        }
    }

    /// Scripts an SFT episode, which gives a reference answer without searching. Each epoch uses the next reference.
    pub(crate) fn script_reference_answer(
        &self,
        prompt: &Prompt,
        example: &Example,
        epoch: u64,
    ) -> Result<Trajectory, ActorError> {
        let answer = if example.answers.is_empty() {
            String::new()
        } else {
            example.answers[epoch as usize % example.answers.len()].clone()
        };
        let action = Action::Answer(answer);
        let mut episode = Episode::new(&self.protocol, prompt)?;
        while let Need::Tokens(turn) = episode.need().clone() {
            let scripted = Demonstration::script(&self.protocol, &turn, &action)?;
            episode.supply_tokens(scripted)?;
        }
        self.finish_with_texts(episode)
    }

    /// The first sentence of the model's greedy answer to the bare question. If that is blank, the question itself.
    async fn own_answer(&self, example: &Example, policy: &G::Policy) -> Result<String, ActorError> {
        let codec = self.protocol.codec();
        let prompt = codec.encode_prompt(&example.question).map_err(EpisodeError::from)?;
        let first_sentence = Turn {
            part: Part::Answer,
            max_tokens: OWN_ANSWER_TOKENS.min(self.recipe.rollout.turn_tokens),
            allowed: None,
            stop_texts: [".", "!", "\n"].map(String::from).into(),
        };
        let draws = self.generate_turn(&prompt, first_sentence, policy, &Sampling::greedy(), None).await?;

        let tokens: Vec<Token> = draws.iter().map(|draw| draw.token).filter(|&token| !codec.is_end(token)).collect();
        let answer = codec.decode(&tokens).map_err(EpisodeError::from)?;
        if answer.trim().is_empty() {
            return Ok(example.question.clone());
        }
        Ok(answer)
    }
}
