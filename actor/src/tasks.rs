//! Turns a task into its group.

use forage_core::advantage::Baseline;
use forage_core::episode::{Demonstration, Prompt};
use forage_core::recipe::{Algorithm, Answerer};
use forage_core::seed::Seed;
use forage_core::task::{Purpose, Task};
use forage_core::trajectory::{Group, NonPersonalized, Trajectory};
use forage_model::generator::{Generator, PolicyHandle, Sampling};
use forage_service::telemetry;
use futures::{StreamExt, TryStreamExt, stream};
use tracing::Instrument;

use crate::search::Searcher;
use crate::{Actor, ActorError};

impl<G: Generator> Actor<G> {
    pub async fn perform(&self, task: &Task, policy: G::Policy, reference: G::Policy) -> Result<Group, ActorError> {
        let (recipe, example) = (&self.recipe, &task.example);
        let [policy, reference] =
            [policy, reference].map(|each| if recipe.deterministic { each.isolated() } else { each });
        let searches =
            if task.purpose == Purpose::Evaluate { recipe.eval_searches() } else { recipe.rollout.max_searches };
        let prompt = self.prompt(example, searches, &policy).await?;
        let mut group = Group {
            example_id: example.id.clone(),
            domain: example.domain.clone(),
            aspects: example.rubric.iter().map(|each| each.aspect.clone()).collect(),
            policy_version: task.policy.as_ref().map_or(0, |weights| weights.version),
            history_cut: prompt.history_cut,
            trace_parent: telemetry::current().unwrap_or_default(),
            trajectories: Vec::new(),
            non_personalized: task.non_personalized.clone(),
        };
        let seed = |purpose: &str| Seed::new(recipe.seed).with(purpose).at(task.epoch).with(&example.id);
        let sampled = |temperature, seed| Sampling { temperature, top_p: recipe.rollout.top_p, allowed: None, seed };

        let mut episodes = Vec::new();
        let mut direct_prompt = None;
        match task.purpose {
            Purpose::Demonstrate => {
                let demonstration = Demonstration::new(seed("demonstrate"));
                group.trajectories.push(self.demonstrate(&prompt, example, &policy, demonstration).await?);
                return Ok(group);
            }
            Purpose::Evaluate => episodes.push((&prompt, &policy, sampled(recipe.eval.temperature, seed("evaluate")))),
            Purpose::Train if recipe.train.algorithm == Algorithm::Sft => {
                group.trajectories.push(self.recite(&prompt, example, task.epoch)?)
            }
            Purpose::Train => {
                let samples = (0..recipe.rollout.group_size as u64).map(|sample| seed("train").at(sample));
                episodes.extend(samples.map(|seed| (&prompt, &policy, sampled(recipe.rollout.temperature, seed))));
                if recipe.train.baseline != Baseline::None && group.non_personalized.is_none() {
                    let author = if recipe.train.non_personalized == Answerer::Policy { &policy } else { &reference };
                    episodes.push((
                        direct_prompt.insert(self.protocol.prompt(example, 0)?),
                        author,
                        Sampling::greedy(),
                    ));
                }
            }
        }

        group.trajectories.extend(self.play_all(task, episodes).await?);
        let failure = self.score(task, &mut group.trajectories).instrument(tracing::info_span!("score")).await;
        if let Some(direct) = group.trajectories.pop_if(|_| direct_prompt.is_some()) {
            group.non_personalized = direct.reward().map(|reward| NonPersonalized { answer: direct.answer, reward });
        }
        for trajectory in group.trajectories.iter_mut().filter(|_| task.purpose == Purpose::Evaluate) {
            self.measure(example, trajectory).await?;
        }
        match failure {
            // Trajectories without an answer score 0 unjudged, so alone they would pass for a group that failed to answer.
            Some(cause) if !group.trajectories.iter().any(|each| each.answer.is_some() && each.score.is_some()) => {
                Err(ActorError::Unscored(cause))
            }
            Some(cause) => {
                // The cause may quote the answer, so only its kind is logged.
                tracing::warn!("a group of job {} has unscored answers: {}", self.job_id, cause.code());
                Ok(group)
            }
            None => Ok(group),
        }
    }

    /// Episodes run side by side, unless the run must be repeatable bit for bit.
    async fn play_all(
        &self,
        task: &Task,
        episodes: Vec<(&Prompt, &G::Policy, Sampling)>,
    ) -> Result<Vec<Trajectory>, ActorError> {
        let searcher = Searcher::new(self, &task.example);
        let at_once = if self.recipe.deterministic { 1 } else { episodes.len().max(1) };
        let plays: Vec<_> = episodes
            .into_iter()
            .map(|(prompt, policy, sampling)| {
                self.play(prompt, policy, sampling, &searcher, None).instrument(tracing::info_span!("episode"))
            })
            .collect();
        stream::iter(plays).buffered(at_once).try_collect().await
    }
}
