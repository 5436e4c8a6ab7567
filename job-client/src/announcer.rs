//! Tells the user how a job is going.

use forage_common::output::figure;
use forage_common::progress::Progress;
use forage_core::metrics::mean;
use forage_core::recipe::Recipe;
use forage_proto::v1::watch_job_response::News;
use forage_proto::v1::{Evaluated, JobState, Updated};

/// The steps that the time left is estimated from.
const RECENT_STEPS: usize = 8;

pub struct Announcer<'a> {
    recipe: &'a Recipe,
    progress: &'a Progress,
    /// Of the phase that it is in.
    seconds: Vec<f64>,
}

impl<'a> Announcer<'a> {
    pub fn new(recipe: &'a Recipe, progress: &'a Progress) -> Self {
        progress.status("generating");
        Self { recipe, progress, seconds: Vec::new() }
    }

    pub fn announce(&mut self, news: &News) {
        match news {
            News::Updated(updated) => self.updated(updated),
            News::Evaluated(Evaluated { version, reward, .. }) => {
                self.progress.say(&format!(
                    "held-out reward at step {}: {}",
                    self.recipe.step_of(*version).unwrap_or(0),
                    figure(*reward)
                ));
            }
            News::SetAside(news) => {
                self.progress.say(&format!("set aside example {:?}: {}", news.example_id, news.reason))
            }
            News::Job(job) if job.state() == JobState::Paused => self.progress.say("waiting: the job is paused"),
            News::Job(job) if !job.reason.is_empty() => self.progress.say(&format!("waiting: {}", job.reason)),
            News::Job(_) | News::Group(_) | News::SwappedGroup(_) => {}
        }
    }

    fn updated(&mut self, Updated { version, seconds, stats, reward, searches }: &Updated) {
        let (recipe, step) = (self.recipe, self.recipe.step_of(*version).unwrap_or(0));
        if step == 1 {
            self.seconds.clear();
        }
        self.seconds.push(*seconds);
        let pace = mean(self.seconds.iter().rev().take(RECENT_STEPS).copied()).unwrap_or_default();
        if step == 0 {
            let detail = format!("loss {}", figure(stats.as_ref().map(|stats| stats.loss)));
            self.progress.step("warm start", *version, recipe.warm_start.steps, pace, &detail);
        } else {
            self.progress.step(
                "step",
                step,
                recipe.train.steps,
                pace,
                &format!("reward {}  searches {}", figure(*reward), figure(*searches)),
            );
        }
    }
}
