//! Follows the job and writes its results. A resumed run writes them again from the start, so each appears once.

use forage_core::advantage::of_step;
use forage_core::evaluation::score_file;
use forage_core::metrics::{Outcomes, Signal, mean};
use forage_core::task::{UpdateStats, Weights};
use forage_core::trajectory::{Author, Group};
use forage_proto::v1::WatchJobRequest;
use forage_proto::v1::watch_job_response::News;
use forage_service::client::CoordinatorClient;
use forage_service::wire::{Wire, required};
use serde::Serialize;
use serde_json::json;

use super::folder::{Lines, RunFolder};
use super::inputs::Inputs;
use super::lines::{EvalLine, StepLine, episodes, responses, rubric_scores, trajectory_line};
use super::manifest::manifest;
use crate::failure::Failure;
use crate::output::figure;
use crate::progress::Progress;

/// The steps that the time left is estimated from.
const RECENT_STEPS: usize = 8;
const SAMPLES_KEPT: usize = 12;

/// A trajectory as text.
#[derive(Serialize)]
pub struct Sample {
    pub example_id: String,
    pub reward: Option<f64>,
    pub searched: bool,
    pub spans: Vec<(Author, String)>,
}

#[derive(Default, Serialize)]
pub struct History {
    pub steps: Vec<StepLine>,
    pub evals: Vec<EvalLine>,
    /// The first few of the latest evaluation, or of the latest step if the run has none.
    pub samples: Vec<Sample>,
}

pub struct Recorder<'a> {
    inputs: &'a Inputs,
    folder: &'a RunFolder,
    progress: &'a Progress,
    metrics: Lines,
    evals: Lines,
    trajectories: Lines,
    responses: Lines,
    set_aside: Lines,
    pub history: History,
    /// Results from before a resume, which are written but not announced.
    old_reports: usize,
    warm_start_seconds: Vec<f64>,
}

impl<'a> Recorder<'a> {
    pub fn start(
        inputs: &'a Inputs,
        folder: &'a RunFolder,
        progress: &'a Progress,
        old_reports: usize,
    ) -> Result<Self, Failure> {
        folder.write("manifest.json", format!("{:#}\n", manifest(inputs)).as_bytes())?;
        let mut set_aside = folder.lines("set_aside.jsonl")?;
        for (key, file) in &inputs.files {
            for row in &file.set_aside {
                set_aside.push(&json!({"from": key, "example_id": row.example_id, "reason": row.reason}))?;
            }
        }
        if old_reports > 0 {
            progress.say(&format!("Resuming {}", folder.path().display()));
        }
        progress.status("generating");
        Ok(Self {
            inputs,
            folder,
            progress,
            metrics: folder.lines("metrics.jsonl")?,
            evals: folder.lines("eval.jsonl")?,
            trajectories: folder.lines("trajectories.jsonl")?,
            responses: folder.lines("responses.jsonl")?,
            set_aside,
            history: History::default(),
            old_reports,
            warm_start_seconds: Vec::new(),
        })
    }

    /// Returns the final policy when the job is over.
    pub async fn follow(&mut self, coordinator: &CoordinatorClient) -> Result<Option<Weights>, Failure> {
        let mut stream = coordinator.clone().watch_job(WatchJobRequest {}).await?.into_inner();
        let (mut groups, mut swapped) = (Vec::new(), Vec::new());
        while let Some(message) = stream.message().await? {
            match message.news {
                Some(News::Group(group)) => groups.push(Group::from_wire(group)?),
                Some(News::SwappedGroup(group)) => swapped.push(Group::from_wire(group)?),
                Some(News::Updated(news)) => {
                    self.updated(
                        news.version,
                        news.seconds,
                        required(news.stats, "stats")?,
                        &std::mem::take(&mut groups),
                    )?;
                }
                Some(News::Evaluated(news)) => {
                    self.evaluated(
                        news.version,
                        news.seconds,
                        &std::mem::take(&mut groups),
                        &std::mem::take(&mut swapped),
                    )?;
                }
                Some(News::SetAside(news)) => {
                    self.set_aside
                        .push(&json!({"from": "run", "example_id": news.example_id, "reason": news.reason}))?;
                    if self.is_news() {
                        self.progress.say(&format!("set aside example {:?}: {}", news.example_id, news.reason));
                    }
                }
                Some(News::Finished(news)) => return Ok(Wire::from_wire(news.policy)?),
                None => {}
            }
        }
        Err(Failure::run("the coordinator stopped before the job ended"))
    }

    /// Call once per report.
    fn is_news(&mut self) -> bool {
        let is_news = self.old_reports == 0;
        self.old_reports = self.old_reports.saturating_sub(1);
        is_news
    }

    fn updated(&mut self, version: u32, seconds: f64, stats: UpdateStats, groups: &[Group]) -> Result<(), Failure> {
        let (recipe, is_news) = (&self.inputs.recipe, self.is_news());
        let Some(step) = recipe.step_of(version).filter(|&step| step > 0) else {
            self.warm_start_seconds.push(seconds);
            if is_news {
                let pace = recent_mean(self.warm_start_seconds.iter().copied());
                self.progress.step(
                    "warm start",
                    version,
                    recipe.warm_start.steps,
                    pace,
                    &format!("loss {:.3}", stats.loss),
                );
            }
            return Ok(());
        };
        let advantages = of_step(groups, &recipe.train, &stats);
        for ((group, trajectory), &advantage) in episodes(groups).zip(advantages.iter().flatten()) {
            self.trajectories.push(&trajectory_line(step, group, trajectory, advantage))?;
        }
        let (outcomes, signal) = (Outcomes::of(groups), Signal::of(groups, &advantages, &recipe.train));
        let line = StepLine { step, seconds, outcomes, signal, stats: UpdateStats { advantages: Vec::new(), ..stats } };
        self.metrics.push(&line)?;
        let detail =
            format!("reward {}  searches {}", figure(line.outcomes.reward_mean), figure(line.outcomes.searches_mean));
        self.history.steps.push(line);
        if is_news {
            let pace = recent_mean(self.history.steps.iter().map(|line| line.seconds));
            self.progress.step("step", step, recipe.train.steps, pace, &detail);
        }
        if self.history.evals.is_empty() {
            self.keep_samples(groups);
        }
        Ok(())
    }

    fn evaluated(&mut self, version: u32, seconds: f64, groups: &[Group], swapped: &[Group]) -> Result<(), Failure> {
        let step = self.inputs.recipe.step_of(version).unwrap_or(0);
        for (Group { example_id, .. }, each) in episodes(groups) {
            let (queries, answer, reward) = (&each.queries, &each.answer, each.reward());
            self.responses.push(&json!({"step": step, "example_id": example_id, "queries": queries, "answer": answer, "reward": reward}))?;
        }
        self.folder.write("responses.json", format!("{:#}\n", json!(responses(groups))).as_bytes())?;
        if let scores @ [_, ..] = &rubric_scores(groups)[..] {
            self.folder.write("scores.json", format!("{:#}\n", score_file(scores)).as_bytes())?;
        }
        let line = EvalLine::new(step, seconds, groups, swapped);
        self.evals.push(&line)?;
        if self.is_news() && self.inputs.recipe.final_version() > 0 {
            self.progress.say(&format!("held-out reward at step {step}: {}", figure(line.outcomes.reward_mean)));
        }
        self.history.evals.push(line);
        self.keep_samples(groups);
        Ok(())
    }

    fn keep_samples(&mut self, groups: &[Group]) {
        let sample = |group: &Group| {
            let trajectory = group.trajectories.first()?;
            Some(Sample {
                example_id: group.example_id.clone(),
                reward: trajectory.reward(),
                searched: !trajectory.queries.is_empty(),
                spans: trajectory.transcript.spans().map(|(author, _)| author).zip(trajectory.texts.clone()).collect(),
            })
        };
        self.history.samples = groups.iter().filter_map(sample).take(SAMPLES_KEPT).collect();
    }
}

fn recent_mean(seconds: impl DoubleEndedIterator<Item = f64>) -> f64 {
    mean(seconds.rev().take(RECENT_STEPS)).unwrap_or_default()
}
