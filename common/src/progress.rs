//! A progress bar on a terminal, and a line per step anywhere else.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};

/// The least that a count must reach for its progress to be worth lines of a log.
const WORTH_SAYING: u64 = 1000;

#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Progress {
    /// Also sends the logs through the bar, so that they do not tear it.
    pub fn new(role: &str) -> Result<Self, String> {
        let progress = Self(ProgressBar::hidden());
        let writer = progress.clone();
        forage_service::telemetry::init(role, move || writer.clone(), io::stderr().is_terminal()).map(|()| progress)
    }

    fn show(&self, template: &str, message: String) {
        if self.0.is_hidden() || self.0.is_finished() {
            self.0.reset();
            self.0.set_draw_target(ProgressDrawTarget::stderr());
            self.0.enable_steady_tick(Duration::from_millis(250));
        }
        self.0.set_style(
            ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar())
                .progress_chars("=> "),
        );
        self.0.set_message(message);
    }

    pub fn status(&self, doing: &str) {
        self.show("{spinner} {msg}", doing.to_owned());
    }

    /// Starts counting up to `total` with [`Self::advance`].
    pub fn count(&self, doing: &'static str, total: u64) {
        self.0.reset();
        self.0.set_prefix(doing);
        self.0.set_length(total);
        self.show("{spinner} {prefix} [{bar:24.green}] {human_pos}/{human_len}  {eta} left", String::new());
    }

    /// Without a terminal, it says each tenth of the way.
    pub fn advance(&self) {
        self.0.inc(1);
        let (done, total) = (self.0.position(), self.0.length().unwrap_or(1).max(1));
        if total >= WORTH_SAYING && 10 * done / total > 10 * (done - 1) / total && self.0.is_hidden() {
            self.say(&format!("{} {done}/{total}", self.0.prefix()));
        }
    }

    /// Shows that `done` of a phase's `total` steps are over, at `seconds_each`.
    pub fn step(&self, phase: &'static str, done: u32, total: u32, seconds_each: f64, detail: &str) {
        let left =
            Duration::try_from_secs_f64(seconds_each * f64::from(total.saturating_sub(done))).unwrap_or_default();
        let message = format!("{detail}  {seconds_each:.1} s/step  {} left", HumanDuration(left));
        self.0.set_prefix(phase);
        self.show("{spinner} {prefix} [{bar:24.green}] {pos}/{len}  {wide_msg}", message.clone());
        self.0.set_length(total.into());
        self.0.set_position(done.into());
        if self.0.is_hidden() {
            self.say(&format!("{phase} {done}/{total}  {message}"));
        }
    }

    pub fn say(&self, line: &str) {
        let _ = self.clone().write_all(format!("{}\n", crate::output::printable(line)).as_bytes());
    }

    pub fn finish(&self) {
        self.0.finish_and_clear();
    }
}

impl Write for Progress {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
