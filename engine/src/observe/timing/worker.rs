//! The stopwatch of one thread of a pipeline.

use std::time::{Duration, Instant};

use super::{Lane, Recorder, Track, lock};

/// Who does a pass's computing.
#[derive(Clone, Copy, PartialEq)]
pub enum Computer {
    /// The threads that fill its slots.
    Readers,
    Cores,
    /// The GPU with this number.
    Gpu(usize),
}

/// Times one thread. Dropping it adds the thread's time to the job's totals.
pub struct Worker<'r> {
    recorder: &'r Recorder,
    lane: Lane,
    /// The threads of its stage.
    threads: usize,
    /// The time at its own work, and the time for which it computed or waited for a GPU.
    working: Duration,
    computing: Duration,
    /// When it last ended a task.
    latest: Option<Instant>,
    /// Whether it is a reader that computes too.
    also_computes: bool,
}

impl Recorder {
    /// Starts timing thread `number` of a stage that has so many `threads`.
    pub fn worker(&self, on: Computer, track: Track, number: usize, threads: usize) -> Worker<'_> {
        let gpu = if let Computer::Gpu(gpu) = on { Some(gpu) } else { None };
        let lane = match (track, gpu) {
            (Track::Compute, Some(_)) => Lane { gpu, track: Track::Submit, number: None },
            (Track::Compute, None) => track.into(),
            _ => Lane { gpu, track, number: Some(number) },
        };
        let (also_computes, (working, computing)) =
            (track == Track::Read && on == Computer::Readers, Default::default());
        Worker { recorder: self, lane, threads, working, computing, latest: None, also_computes }
    }
}

impl Worker<'_> {
    /// Does and times the stage's work on one task.
    pub fn work<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (start, outcome, end) = (Instant::now(), work(), Instant::now());
        (self.working, self.latest) = (self.working + (end - start), Some(end));
        self.recorder.slice(self.lane, self.lane.track.name(), start..end);
        outcome
    }

    /// Waits for the back end, which counts as computing.
    pub fn wait<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let (start, outcome) = (self.lane.gpu.map(|_| Instant::now()), wait());
        self.computing += start.map_or(Duration::ZERO, |start| start.elapsed());
        outcome
    }

    /// Ends the timing of a thread that has done nothing else. If it is a reader that computes too,
    /// its `runnable_time` counts as computing, and only the time that it was blocked as reading.
    pub fn retire(mut self, runnable_time: fn() -> Option<Duration>) {
        if let Some(awake) = self.also_computes.then(runnable_time).flatten() {
            self.computing = awake.min(self.working);
            (self.working, self.also_computes) = (self.working - self.computing, false);
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let [working, computing] =
            [self.working, self.computing].map(|time| time.as_secs_f64() / self.threads as f64);
        let tally = &mut *lock(&self.recorder.tally);
        tally.busy.compute += computing;
        *match self.lane.track {
            Track::Read if !self.also_computes => &mut tally.busy.read,
            Track::Write => &mut tally.busy.write,
            _ => &mut tally.busy.compute,
        } += working;
        tally.phase.iter_mut().for_each(|phase| phase.piped = phase.piped.max(self.latest));
    }
}
