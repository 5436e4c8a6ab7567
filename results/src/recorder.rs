//! Writes a job's reports to its folder.

use forage_common::failure::Failure;
use forage_core::advantage::of_step;
use forage_core::evaluation::score_file;
use forage_core::job::{JobSpec, SetAside};
use forage_core::metrics::{Outcomes, Signal};
use forage_core::recipe::Recipe;
use forage_core::task::UpdateStats;
use forage_core::trajectory::{Author, Group};
use forage_proto::v1::watch_job_response::News;
use forage_service::wire::required;
use serde_json::json;

use super::folder::{Lines, RunFolder};
use super::lines::{EvalLine, StepLine, episodes, response_line, responses, rubric_scores, spans, trajectory_line};
use super::tensorboard::Events;

const SAMPLES_KEPT: usize = 12;

/// A trajectory as text.
pub struct Sample {
    pub example_id: String,
    pub reward: Option<f64>,
    pub searched: bool,
    pub spans: Vec<(Author, String)>,
}

#[derive(Default)]
pub struct History {
    pub steps: Vec<StepLine>,
    pub evals: Vec<EvalLine>,
    /// The first few of the latest evaluation, or of the latest step if the run has none.
    pub samples: Vec<Sample>,
}

pub struct Recorder<'a> {
    recipe: &'a Recipe,
    folder: &'a RunFolder,
    metrics: Lines,
    evals: Lines,
    trajectories: Lines,
    responses: Lines,
    set_aside: Lines,
    events: Events,
    pub history: History,
}

impl<'a> Recorder<'a> {
    /// `submitted_at` is in seconds since 1970.
    pub fn start(spec: &'a JobSpec, folder: &'a RunFolder, submitted_at: u64) -> Result<Self, Failure> {
        folder.write("manifest.json", format!("{:#}\n", spec.manifest()).as_bytes())?;
        let mut set_aside = folder.lines("set_aside.jsonl")?;
        spec.set_aside.iter().try_for_each(|row| set_aside.push(row))?;
        Ok(Self {
            recipe: &spec.recipe,
            folder,
            metrics: folder.lines("metrics.jsonl")?,
            evals: folder.lines("eval.jsonl")?,
            trajectories: folder.lines("trajectories.jsonl")?,
            responses: folder.lines("responses.jsonl")?,
            set_aside,
            events: Events::start(folder.path(), submitted_at)?,
            history: History::default(),
        })
    }

    pub fn record(&mut self, report: News, groups: &[Group], swapped: &[Group]) -> Result<(), Failure> {
        match report {
            News::Updated(news) => self.updated(news.version, news.seconds, required(news.stats, "stats")?, groups),
            News::Evaluated(news) => self.evaluated(news.version, news.seconds, groups, swapped),
            News::SetAside(news) => {
                self.set_aside.push(&SetAside { from: "run".into(), example_id: news.example_id, reason: news.reason })
            }
            News::Job(_) | News::Group(_) | News::SwappedGroup(_) => Ok(()),
        }
    }

    fn updated(&mut self, version: u32, seconds: f64, stats: UpdateStats, groups: &[Group]) -> Result<(), Failure> {
        let recipe = self.recipe;
        self.events.pass(seconds);
        let Some(step) = recipe.step_of(version).filter(|&step| step > 0) else { return Ok(()) };
        let advantages = of_step(groups, &recipe.train, &stats);
        for (group, advantages) in groups.iter().enumerate().zip(&advantages) {
            for (trajectory, &advantage) in group.1.trajectories.iter().zip(advantages) {
                self.trajectories.push(&trajectory_line(step, group, trajectory, advantage))?;
            }
        }
        let (outcomes, signal) = (Outcomes::of(groups), Signal::of(groups, &advantages, &recipe.train));
        let line = StepLine { step, seconds, outcomes, signal, stats: UpdateStats { advantages: Vec::new(), ..stats } };
        self.metrics.push(&line)?;
        self.events.push("train", step, &json!(line))?;
        self.history.steps.push(line);
        if self.history.evals.is_empty() {
            self.keep_samples(groups);
        }
        Ok(())
    }

    fn evaluated(&mut self, version: u32, seconds: f64, groups: &[Group], swapped: &[Group]) -> Result<(), Failure> {
        let step = self.recipe.step_of(version).unwrap_or(0);
        episodes(groups).try_for_each(|(group, each)| self.responses.push(&response_line(step, group, each)))?;
        self.folder.write("responses.json", format!("{:#}\n", json!(responses(groups))).as_bytes())?;
        if let scores @ [_, ..] = &rubric_scores(groups)[..] {
            self.folder.write("scores.json", format!("{:#}\n", score_file(scores)).as_bytes())?;
        }
        let line = EvalLine::new(step, seconds, groups, swapped);
        self.evals.push(&line)?;
        self.events.pass(seconds);
        self.events.push("eval", step, &json!(line))?;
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
                spans: spans(trajectory),
            })
        };
        self.history.samples = groups.iter().filter_map(sample).take(SAMPLES_KEPT).collect();
    }
}
