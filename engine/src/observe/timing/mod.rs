//! Where a job's time goes. The totals of each stage are always kept, for two readings of the clock
//! a task. Each task is recorded too if a trace or a picture is wanted.

mod lane;
mod timeline;
mod trace;
mod worker;

use std::{
    ops::Range,
    sync::{Mutex, OnceLock},
    time::{Duration, Instant},
};

pub use lane::{Lane, Track};
use spmill_matrix::lock;
use spmill_planner::schedule::{Busy, Forecast};

pub use timeline::Timeline;
pub use trace::Trace;
pub use worker::Computer;

use super::report::Report;

/// Collects one job's timings, from all its threads and pipelines.
#[derive(Default)]
pub struct Recorder {
    tally: Mutex<Tally>,
    /// When detailed recording began, and where it goes.
    details: OnceLock<(Instant, Mutex<Details>)>,
}

#[derive(Default)]
pub struct Details {
    pub trace: Option<Trace>,
    pub timeline: Option<Timeline>,
}

#[derive(Default)]
struct Tally {
    busy: Busy,
    /// The part of `busy.parse` that was spent printing results.
    printing: f64,
    phase: Option<OpenPhase>,
}

struct OpenPhase {
    /// The name is empty unless details are recorded.
    name: String,
    work: Work,
    began: Instant,
    /// When a pipeline last finished a task of this phase. Pipelines count their own time.
    piped: Option<Instant>,
}

/// What the time of a phase counts as, if the phase runs no pipeline.
#[derive(Clone, Copy)]
enum Work {
    Parsing,
    Printing,
    Computing,
}

impl Work {
    fn of(phase: &str, before: Option<Self>) -> Self {
        match phase {
            "exporting" | "saving ids" => Self::Printing,
            // This phase ends the sort that the phase before it began.
            "writing the store" => before.unwrap_or(Self::Parsing),
            _ if phase.starts_with("reading ") || phase.ends_with(" ids") => Self::Parsing,
            _ => Self::Computing,
        }
    }
}

impl Recorder {
    /// Records each task from now on.
    pub fn record_to(&self, details: Details) {
        self.details.get_or_init(|| (Instant::now(), details.into()));
    }

    pub fn is_detailed(&self) -> bool {
        self.details.get().is_some()
    }

    pub fn take_details(&self) -> Details {
        self.details.get().map(|(_, all)| std::mem::take(&mut *lock(all))).unwrap_or_default()
    }

    /// The totals so far, and whether the parsing among them is mostly printing.
    pub fn totals(&self) -> (Busy, bool) {
        let tally = lock(&self.tally);
        (tally.busy, 2.0 * tally.printing > tally.busy.parse)
    }

    pub fn begin_phase(&self, name: &str) {
        let (mut tally, began) = (lock(&self.tally), Instant::now());
        let work = Work::of(name, self.end_phase(&mut tally, began));
        let name = if self.is_detailed() { name.into() } else { String::new() };
        tally.phase = Some(OpenPhase { name, work, began, piped: None });
    }

    pub fn end_step(&self, name: &str, took: Duration) {
        let now = Instant::now();
        self.end_phase(&mut lock(&self.tally), now);
        self.slice(Track::Steps.into(), name, now - took..now);
    }

    fn end_phase(&self, tally: &mut Tally, now: Instant) -> Option<Work> {
        let OpenPhase { name, work, began, piped } = tally.phase.take()?;
        let (seconds, busy) = ((now - piped.unwrap_or(began)).as_secs_f64(), &mut tally.busy);
        match (piped, work) {
            // What follows the last pass is the sync.
            (Some(_), _) => busy.write += seconds,
            (None, Work::Parsing) => busy.parse += seconds,
            (None, Work::Printing) => {
                (busy.parse, tally.printing) = (busy.parse + seconds, tally.printing + seconds)
            }
            (None, Work::Computing) => busy.compute += seconds,
        }
        self.slice(Track::Phases.into(), &name, began..now);
        Some(work)
    }

    /// Records something that a lane did. The slices of one lane must not overlap.
    pub fn slice(&self, lane: Lane, name: &str, time: Range<Instant>) {
        if let Some((origin, details)) = self.details.get() {
            let [start, end] = [time.start, time.end].map(|at| (at - *origin).as_secs_f64());
            lock(details).add(lane, name, start..end, 1.0);
        }
    }
}

impl Details {
    /// Records something that kept a lane busy for a `share` of these seconds.
    fn add(&mut self, lane: Lane, name: &str, seconds: Range<f64>, share: f64) {
        let busy = seconds.start..seconds.end - (1.0 - share) * (seconds.end - seconds.start);
        self.trace.iter_mut().for_each(|trace| trace.add(lane, name, &busy));
        self.timeline.iter_mut().for_each(|timeline| timeline.add(lane, name, &seconds, share));
    }

    /// Records what a forecast expects. A report of a run adds nothing.
    pub fn record_forecast(&mut self, report: &Report) {
        let mut now = 0.0;
        for step in &report.steps {
            let (Some(forecast), began) = (&step.forecast, now) else { continue };
            let phases = Forecast::PHASES.into_iter().zip(forecast.phases);
            for (name, (seconds, busy)) in phases.filter(|(_, (seconds, _))| *seconds > 0.0) {
                let time = now..now + seconds;
                for (track, busy) in [
                    (Track::Phases, seconds),
                    (Track::Parse, busy.parse),
                    (Track::Read, busy.read),
                    (Track::Compute, busy.compute),
                    (Track::Link, busy.link),
                    (Track::Write, busy.write),
                ] {
                    if busy > 0.0 {
                        self.add(track.into(), name, time.clone(), (busy / seconds).min(1.0));
                    }
                }
                now = time.end;
            }
            self.add(Track::Steps.into(), &step.name, began..now, 1.0);
        }
    }
}
