//! The stopwatch of one thread of a pipeline.

use std::time::{Duration, Instant};

use super::{Lane, Recorder, Track, lock};
use crate::exec::{backend::Computer, system};

/// Dropping it adds its time to the job's totals.
pub struct Worker<'r> {
    recorder: &'r Recorder,
    lane: Lane,
    /// The threads of its stage.
    staff: usize,
    /// The time at its own work, and the time for which it computed or waited for a GPU.
    working: Duration,
    computing: Duration,
    /// When it last ended a task.
    latest: Option<Instant>,
    /// Whether it is a reader that computes too.
    mixes: bool,
}

impl Recorder {
    /// For thread `number` of a stage's `staff`.
    pub fn worker(&self, on: Computer, track: Track, number: usize, staff: usize) -> Worker<'_> {
        let card = if let Computer::Card(card) = on { Some(card) } else { None };
        let lane = match (track, card) {
            (Track::Compute, Some(_)) => Lane { card, track: Track::Submit, number: None },
            (Track::Compute, None) => track.into(),
            _ => Lane { card, track, number: Some(number) },
        };
        let (mixes, (working, computing)) =
            (track == Track::Read && on == Computer::Readers, Default::default());
        Worker { recorder: self, lane, staff, working, computing, latest: None, mixes }
    }
}

impl Worker<'_> {
    /// Does a task's share of the stage.
    pub fn work<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (start, outcome, end) = (Instant::now(), work(), Instant::now());
        (self.working, self.latest) = (self.working + (end - start), Some(end));
        self.recorder.slice(self.lane, self.lane.track.name(), start..end);
        outcome
    }

    /// Waits for the back end, which counts as computing.
    pub fn wait<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let (start, outcome) = (self.lane.card.map(|_| Instant::now()), wait());
        self.computing += start.map_or(Duration::ZERO, |start| start.elapsed());
        outcome
    }

    /// Ends a thread that has done nothing else. Of a reader that computes, only the time for which
    /// it was blocked is the disk's.
    pub fn retire(mut self) {
        if let Some(awake) = self.mixes.then(system::runnable_time).flatten() {
            self.computing = awake.min(self.working);
            (self.working, self.mixes) = (self.working - self.computing, false);
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let [working, computing] =
            [self.working, self.computing].map(|time| time.as_secs_f64() / self.staff as f64);
        let tally = &mut *lock(&self.recorder.tally);
        tally.busy.compute += computing;
        *match self.lane.track {
            Track::Read if !self.mixes => &mut tally.busy.read,
            Track::Write => &mut tally.busy.write,
            _ => &mut tally.busy.compute,
        } += working;
        tally.phase.iter_mut().for_each(|phase| phase.piped = phase.piped.max(self.latest));
    }
}
