//! What an iteration does by the clock: it saves its state, and says how far it is.

use std::time::{Duration, Instant};

use spmill_planner::schedule::SHORT_JOB_SECONDS;
use spmill_storage::{Progress, Unit, checkpoint::CheckpointScope};

use crate::Result;

/// The work between two saves takes at least so many times as long as the first of them.
const WORK_PER_SAVE: u32 = 25;

/// Says when a state is worth saving.
pub struct SaveClock {
    checkpoint: CheckpointScope,
    saved: Instant,
    wait: Duration,
}

impl SaveClock {
    pub fn new(checkpoint: &CheckpointScope) -> Self {
        let wait = Duration::from_secs_f64(SHORT_JOB_SECONDS);
        Self { checkpoint: checkpoint.clone(), saved: Instant::now(), wait }
    }

    /// Calls `save` and commits its work, if that is due.
    pub fn save_if_due(&mut self, save: impl FnOnce() -> Result<()>) -> Result<()> {
        let (wait, began) = (self.checkpoint.fixed_wait().unwrap_or(self.wait), Instant::now());
        if self.checkpoint.is_enabled() && began - self.saved >= wait {
            save()?;
            self.checkpoint.commit()?;
            self.saved = Instant::now();
            self.wait = self.wait.max((self.saved - began) * WORK_PER_SAVE);
        }
        Ok(())
    }
}

/// Reports the rounds of an iteration as one phase, whose end is foreseen from how its error falls.
pub struct Countdown<'a> {
    progress: &'a dyn Progress,
    /// The entries that a round multiplies.
    entries: u64,
    tol: f64,
    rounds: u64,
    error: f64,
}

impl<'a> Countdown<'a> {
    pub fn begin(progress: &'a dyn Progress, entries: u64, tol: f64, most_rounds: u64) -> Self {
        progress.begin("iterating", entries.saturating_mul(most_rounds), Unit::Entries);
        Self { progress, entries, tol, rounds: 0, error: f64::INFINITY }
    }

    /// A round has ended with this `error`, and at most so many are left.
    pub fn report(&mut self, words: &str, error: f64, most_left: u64) -> Result<()> {
        let (rate, to_go) = (error / self.error, self.tol / error);
        let foreseen = (rate > 0.0 && rate < 1.0).then(|| (to_go.ln() / rate.ln()).ceil() as u64);
        let left = if to_go > 1.0 { 0 } else { foreseen.unwrap_or(most_left).min(most_left) };
        (self.rounds, self.error) = (self.rounds + 1, error);
        self.progress.revise(words, self.entries.saturating_mul(self.rounds + left));
        Ok(self.progress.advance(self.entries)?)
    }
}
