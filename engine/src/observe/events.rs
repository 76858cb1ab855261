//! What a running job tells its caller, and how the caller stops it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use spmill_matrix::{FrontEnd, lock};
use spmill_storage::Unit;

use super::timing::Recorder;

/// How often progress is reported.
const INTERVAL: Duration = Duration::from_millis(100);

/// A phase of fewer units than this is too short to fill any budget.
const LONG_PHASE: u64 = 1 << 14;

/// News from a running job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something that the user should know, such as the device that was chosen.
    Note(String),
    /// How far the current phase is. Each phase is reported as it begins, and ten times a second.
    Progress(Progress),
    /// A result may not be what was asked for, as when an iteration reaches its limit.
    Warning(String),
}

/// How far a phase of a job is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done, in words.
    pub phase: String,
    /// The units that are done.
    pub done: u64,
    /// The units in all.
    pub total: u64,
    /// What a unit is.
    pub unit: Unit,
    /// The time since the phase began.
    pub elapsed: Duration,
}

impl Progress {
    /// Units a second, so far.
    pub fn rate(&self) -> f64 {
        self.done as f64 / self.elapsed.as_secs_f64().max(1e-9)
    }

    /// The time left in the phase at that rate, once there is one.
    pub fn remaining(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.total.saturating_sub(self.done) as f64 / self.rate()).ok()
    }
}

/// Stops a job from any thread. The job keeps its checkpoint, leaves every earlier result as it was,
/// and fails with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// Asks the job to stop, and returns at once.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) type Listener<'a> = Box<dyn Fn(Event) + Send + Sync + 'a>;

/// Turns what the work reports into events for the caller's listeners, and passes on a cancellation.
#[derive(Default)]
pub(crate) struct Monitor<'a> {
    pub listeners: Vec<Listener<'a>>,
    pub canceller: Canceller,
    /// How notes spell the names of options.
    pub front_end: FrontEnd,
    /// Called as each long phase begins.
    pub before_long_phase: Option<fn()>,
    /// Called whenever the work looks whether it is cancelled.
    pub pulse: Option<Box<dyn Fn() + Send + Sync + 'a>>,
    pub recorder: Recorder,
    /// The phase as it was last reported, and when it began.
    phase: Mutex<Option<(Progress, Instant)>>,
}

impl Monitor<'_> {
    fn tell(&self, event: &Event) {
        self.listeners.iter().for_each(|listener| listener(event.clone()));
    }
}

impl spmill_storage::Progress for Monitor<'_> {
    fn begin(&self, phase: &str, total: u64, unit: Unit) {
        tracing::info!("{phase}");
        if let Some(prepare) = self.before_long_phase.filter(|_| total >= LONG_PHASE) {
            prepare();
        }
        self.recorder.begin_phase(phase);
        let progress =
            Progress { phase: phase.into(), done: 0, total, unit, elapsed: Duration::ZERO };
        let mut current = lock(&self.phase);
        self.tell(&Event::Progress(progress.clone()));
        *current = Some((progress, Instant::now()));
    }

    fn advance(&self, done: u64) -> spmill_storage::Result<()> {
        if let Some((progress, began)) = &mut *lock(&self.phase) {
            progress.done += done;
            let ended = done > 0 && progress.done == progress.total;
            if ended || began.elapsed() >= progress.elapsed + INTERVAL {
                progress.elapsed = began.elapsed();
                self.tell(&Event::Progress(progress.clone()));
            }
        }
        self.pulse.iter().for_each(|pulse| pulse());
        if self.canceller.0.load(Relaxed) { Err(spmill_storage::Error::Cancelled) } else { Ok(()) }
    }

    fn note(&self, text: &str) {
        self.tell(&Event::Note(self.front_end.spell(text)));
    }

    fn warn(&self, text: &str) {
        self.tell(&Event::Warning(self.front_end.spell(text)));
    }

    fn revise(&self, phase: &str, total: u64) {
        tracing::info!("{phase}");
        if let Some((progress, _)) = &mut *lock(&self.phase) {
            (progress.phase, progress.total) = (phase.into(), total);
        }
    }
}
